"""Records as tables in a notebook."""

from perfsuite import CaseComparison, CaseResult, Comparison, Run

NAMES = {"id": "<b>net</b>", "workload": "w", "engine": "e", "reason": "<script>"}


def test_a_run_shows_its_figures_and_users_text_stays_text():
    latency = {"unit": "s", "samples": [[0.012]]}
    table = Run(
        cases=[CaseResult(**NAMES, status="ok", metrics={"latency": latency})]
    )._repr_html_()
    assert "<td>&lt;b&gt;net&lt;/b&gt;</td><td>ok</td><td>12.0 ms</td>" in table
    assert "<script>" not in table


def test_a_comparison_shows_its_verdicts_and_that_it_is_not_whole():
    case = CaseComparison(**NAMES, verdict="wrong")
    table = Comparison(cases=[case], complete=False, errors=["<i>"])._repr_html_()
    assert "<td>wrong</td>" in table
    assert all(text in table for text in ("did not finish", "&lt;i&gt;", "&lt;script&gt;"))
