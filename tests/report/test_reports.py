import csv
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from perfsuite.measuring.pictures import failure_pictures

HOSTILE = '=cmd|" <img src=x onerror=document.title=1></script> [a](b) @team\n::error::x ##[y]'


def result(name, latency, **more):
    metrics = {"latency": {"unit": "s", "samples": [[latency, latency * 1.001]] * 3}}
    return {"id": name, "workload": "w", "engine": name, "status": "ok", "metrics": metrics, **more}


def compared(name, verdict="regressed", **more):
    change = {"verdict": verdict, "ratio": 1.2, "low": 1.1, "high": 1.3}
    named = {"id": name, "workload": "w", "engine": "e", "verdict": verdict}
    return {**named, "metrics": {"latency": change}, "reason": HOSTILE, **more}


def save(project, name, cases, **more):
    return project.write(name, json.dumps({"format": 1, "cases": cases, **more}))


def report(project, *arguments, env=None):
    outcome = project.command("report", *arguments, env=env)
    assert outcome.code == 0, outcome.output
    return outcome.output


def runs_with_a_step(project):
    return [
        save(
            project,
            f"runs/{n:02}.json",
            [
                result("a", (1.3 if n >= 12 else 1) + n % 3 / 1000, versions={"ort": str(n // 12)}),
                result("b", 3 if n == 5 else 1 + n % 2 / 1000),
            ],
            commit=f"{n:02}" * 20,
            machine={"host": f"runner-{n}", "cpu": "one"},
        )
        for n in range(20)
    ]


def test_history_gives_the_commits_and_packages_and_keeps_machines_apart(project):
    files = runs_with_a_step(project)
    files += [
        save(project, f"{n}.json", [result("a", 9)], machine={"cpu": "two"}) for n in range(6)
    ]
    outcome = project.perfsuite("history", *files, project.write("cut.json", '{"format": 1, "ca'))
    (change,) = outcome.document["changes"]
    assert (change["id"], change["index"], round(change["ratio"], 2)) == ("a", 12, 1.3)
    assert change["commits"] == ["11" * 20, "12" * 20]
    assert ("ort 0 -> 1" in outcome.output, "cut.json is truncated" in outcome.output) == (
        True,
        True,
    )
    assert project.perfsuite("history", *files, "--threshold", "50%").document["changes"] == []
    assert project.perfsuite("history", *files, "-k", "nothing").code == 3
    assert project.perfsuite("history").code == 2


def test_text_stays_text_in_the_terminal_markdown_and_workflow_commands(project):
    path = save(project, "c.json", [compared("fine", "unchanged"), compared(HOSTILE)])
    output = report(project, path, "--markdown", "c.md", "--annotate", env={"COLUMNS": "80"})
    (command,) = [line for line in output.splitlines() if line.lstrip().startswith("::")]
    assert (command.count("::error title="), "##[" in output) == (1, False)
    assert output.index("regressed") < output.index("unchanged")
    markdown = (project.root / "c.md").read_text()
    outside_code = re.sub(r"(?s)```text.*?```", "", markdown)
    assert not re.search(r"(?<!\\)<img|(?<!\\)\[a|@team", outside_code)
    rows = [line for line in markdown.splitlines() if line.startswith("|")]
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {9}


def test_markdown_fits_a_comment_with_the_worst_first(project):
    cases = [compared(f"case{n}", "inconclusive", reason="é" * 900) for n in range(500)]
    report(project, save(project, "c.json", [*cases, compared("worst")]), "--markdown", "c.md")
    markdown = (project.root / "c.md").read_text()
    assert len(markdown.encode()) < 65_536
    assert ("| worst |" in markdown, "500 inconclusive" in markdown) == (True, True)


@pytest.mark.parametrize(
    ("encoding", "delimiter"), [("utf-8-sig", ","), ("utf-16", "\t"), ("cp1252", ";")]
)
def test_csv_appends_to_what_a_spreadsheet_saved(project, encoding, delimiter):
    run, path = save(project, "r.json", [result(f"{HOSTILE}é", 1)]), project.root / "r.csv"
    report(project, run, "--csv", path)
    with path.open(newline="", encoding="utf-8") as file:
        saved = list(csv.reader(file))
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows(saved)
    report(project, run, "--csv", path)
    with path.open(newline="", encoding=encoding) as file:
        first, second = csv.DictReader(file, delimiter=delimiter)
    assert (first, first["id"]) == (second, f"'{HOSTILE}é")
    other = project.write("other.csv", "a,b\n")
    assert project.finish(project.start("perfsuite", "report", run, "--csv", other)).code == 2
    assert other.read_text() == "a,b\n"


def test_csv_keeps_a_spreadsheets_decimal_comma(project):
    run, path = save(project, "r.json", [result("a", 0.25)]), project.root / "r.csv"
    report(project, run, "--csv", path)
    path.write_text(path.read_text().replace(",", ";").replace(".", ","))
    report(project, run, "--csv", path)
    first, second = csv.DictReader(path.read_text().splitlines(), delimiter=";")
    assert (first, first["min"]) == (second, "0,25")


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("compare r.json r.json --html r.json", "--html would overwrite r.json"),
        ("run --shard 1/2 --durations r.json --json ./r.json", "--json would overwrite r.json"),
        ("merge r.json --markdown r.json", "--markdown would overwrite r.json"),
        ("trtexec parse r.json --json r.json", "--json would overwrite r.json"),
        ("history r.json --json out --html out", "which --json writes"),
        ("compare main --html r.json/page.html", "is not a folder"),
        ("compare main --markdown .", "it is a folder"),
    ],
)
def test_an_output_that_would_be_lost_or_destroy_an_input_is_refused(project, command, complaint):
    path = save(project, "r.json", [result("a", 1)])
    before = path.read_text()
    outcome = project.finish(project.start("perfsuite", *command.split()))
    assert (outcome.code, path.read_text()) == (2, before)
    assert complaint in outcome.output


@pytest.mark.engines
def test_the_diffusion_columns(warm_project):
    project = warm_project
    tables = '[engines.cpu]\nkind = "torch"\n[workloads.w]\nkind = "diffusion"\nfamily = "sd15"\n'
    project.matrix(f'{tables}[[matrix]]\nworkload = "w"\nengine = "cpu"')
    project.perfsuite("run")
    report(project, "--csv", "sd.csv", "--columns", "diffusion")
    (row,) = csv.DictReader((project.root / "sd.csv").read_text().splitlines())
    assert (row["model_name"], row["engine"], row["steps"], len(row)) == ("sd15", "torch", "4", 17)
    assert all(row.values())


@pytest.mark.slow
def test_the_page_draws_its_charts_offline_and_runs_none_of_the_users_text(project):
    batch = np.random.default_rng(0).random((1, 8, 8, 3))
    (project.root / "a.png").write_bytes(failure_pictures(batch, batch)["result.png"])
    artifacts = {"a.png": str(project.root / "a.png"), "secret": __file__}
    failed = result(HOSTILE, 1, status="failed", reason=HOSTILE, artifacts=artifacts)
    causes = [{"name": HOSTILE, "op": "Selu", "delta": 0.1}]
    calls = {"latency": {"unit": "s", "samples": [[1 + n % 7 for n in range(200)]]}}
    base = result("a", 1) | {"metrics": calls}
    case = compared(HOSTILE, causes=causes, base=base, head=result("a", 1.2))
    project.perfsuite("history", *runs_with_a_step(project))
    files = [save(project, "c.json", [case]), save(project, "r.json", [failed, result("b", 0.5)])]
    report(project, *files, project.json, "--html", "page.html")
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    assert browser, "this test needs Chromium"
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={project.root}/browser", (project.root / "page.html").as_uri()]
    dom = re.sub("(?s)<(script|style).*?</\\1>", "", subprocess.check_output(command, text=True))
    for drawn in ('class="errorbar"', 'class="box"', 'class="annotation-text"', "b first"):
        assert drawn in dom
    assert (">percentile<" in dom, "base, worst" in dom) == (True, True)
    assert ("<title>perfsuite: 1 regressed" in dom, dom.count("<img alt")) == (True, 1)
    assert not re.search(r'<img src="x"', dom)


def test_csv_appends_below_excels_separator_line(project):
    run, table = save(project, "run.json", [result("a", 1)]), project.root / "out.csv"
    report(project, run, "--csv", table)
    header, row = table.read_text().splitlines()
    table.write_text(f"sep=,\n{header}\n")
    report(project, run, "--csv", table)
    assert table.read_text().splitlines() == ["sep=,", header, row]


@pytest.mark.parametrize(
    ("more", "key"),
    [
        ({"causes": [{"op": "Selu", "delta": 0.1}]}, "causes.0.name"),
        ({"causes": [{"name": "selu", "delta": "much"}]}, "causes.0.delta"),
        ({"explanation": {"slowdown": 0.1}}, "explanation.unexplained"),
    ],
)
def test_a_damaged_cause_is_named(project, more, key):
    saved = save(project, "comparison.json", [compared("a", **more)])
    outcome = project.finish(project.start("perfsuite", "report", saved))
    assert outcome.code == 2
    assert key in outcome.output
