"""Which changed lines the cases have run."""

import textwrap

import pytest
from support.project import GATE

import perfsuite
from perfsuite.comparing.changed_lines import changed_statements
from perfsuite.results.comparison import Reach, merged_reach

APP = """\
import time

def work(text):
    time.sleep(0.005)
    if text == "rare":
        return 1
    return 2

def unused():
    return 3
"""


def test_a_changed_line_belongs_to_its_statement_and_only_code_counts(tmp_path):
    new = '''\
        @decorated
        def f(a,
              b):
            """Words."""
            # A comment.
            x = (
                1,
            )

            if a:
                pass
            else:
                return x
    '''
    (tmp_path / "new.py").write_text(textwrap.dedent(new))
    found = changed_statements(tmp_path / "absent.py", tmp_path / "new.py")
    assert sorted(found) == [1, 2, 3, 6, 7, 8, 10, 11, 13]
    assert (found[3], found[7], found[10]) == ({1, 2, 3}, {6, 7, 8}, {10})


def test_other_line_ends_and_deletions_change_no_line(tmp_path):
    (tmp_path / "old.py").write_text(APP)
    (tmp_path / "new.py").write_text(APP.replace("    time.sleep(0.005)\n", ""), newline="\r\n")
    assert changed_statements(tmp_path / "old.py", tmp_path / "new.py") == {}


def test_a_line_has_run_if_any_shard_has_run_it():
    parts = [Reach(ran={"a": [1]}, missed={"a": [2], "b": [7]}), Reach(ran={"a": [2]})]
    assert merged_reach(parts) == Reach(ran={"a": [1, 2]}, missed={"b": [7]})


@pytest.mark.engines
def test_a_pass_says_which_lines_ran_for_any_sample_in_every_report(project):
    project.write("app.py", APP)
    project.write("d.txt", "usual\n" * 5 + "rare\n")
    project.factories("import app\ndef a(): return app.work", "a", defaults=GATE)
    project.edit("perfsuite.toml", '"bench:a"', '"bench:a"\ndataset = "d.txt"')
    project.commit()
    project.edit("app.py", "return 1", "return 0 + 1")
    project.edit("app.py", "return 3", "return 4")
    project.write("other.py", "x = 1\ny = 2\n")
    project.write("tests/test_app.py", "def test_it(): pass\n")
    comment = project.root.parent / "comment.md"
    outcome = project.perfsuite("compare", "main", "--markdown", comment)
    assert outcome.code == 0
    missed = {"app.py": [10], "other.py": [1, 2]}
    assert outcome.document["reach"] == {"ran": {"app.py": [6]}, "missed": missed}
    table = perfsuite.Comparison(**outcome.document)._repr_html_()
    for report in (outcome.output, comment.read_text(), table):
        assert (
            "4 changed, of which the cases ran 1 (25%). Missed in: other.py (2), app.py" in report
        )
