"""Commands, through real processes."""

import io
import sys

import numpy as np
import pytest
from support.project import GATE, PLAIN_ENGINE, QUICK, pasted

from perfsuite.base.tensors import portable_leaves
from perfsuite.errors import MatrixError
from perfsuite.matrix.load import load_matrix
from perfsuite.sdk import Context
from perfsuite.verdict.outputs import Limits, first_difference
from perfsuite.workloads.command.figures import PrintedFigure
from perfsuite.workloads.contents import by_kind

starts_commands = pytest.mark.engines
SPEED = "figures.speed = { pattern = 'speed: ([0-9.]+)', unit = 'img/s' }"


def tool(project, code, keys="", *, defaults=GATE, command='["python", "tool.py"]', block=""):
    project.write("tool.py", code)
    return project.matrix(
        f'{PLAIN_ENGINE}[workloads.tool]\nkind = "command"\ncommand = {command}\n{keys}\n'
        f'[[matrix]]\nworkload = "tool"\nengine = "plain"\n{block}\n',
        defaults=defaults,
    )


def changed(project, old, new):
    project.commit()
    project.edit("tool.py", old, new)
    return project.perfsuite("compare", "main")


@starts_commands
def test_time_cpu_and_memory_are_the_commands_own(project):
    def figures(code, **keys):
        tool(project, code, **keys)
        metrics = project.perfsuite("run").only["metrics"]
        return {name: each["summary"]["median"] for name, each in metrics.items()}

    small = figures("", command='"sleep 0.05"')
    large = figures("import time; x = b'x' * 200 * 2**20\nwhile time.process_time() < 0.3: pass")
    assert small["latency"] > 0.05 > 2 * small["cpu_time"]
    assert small["peak_rss"] < 16 * 2**20
    assert 200 * 2**20 < large["peak_rss"] < 240 * 2**20
    assert large["cpu_time"] > 0.29
    assert not {"startup", "memory_growth", "call_memory"} & small.keys()


@starts_commands
def test_one_command_needs_no_matrix_and_its_paths_are_each_sides_own(project):
    project.write("app.py", "SECONDS = 0.01\n")
    project.write("perfsuite.toml", "not a matrix")
    project.commit()
    project.write("app.py", "SECONDS = 0.2\n")
    script = project.write("new.py", "import app, time; time.sleep(app.SECONDS); print(__file__)")
    words = ["compare", "main", "--threshold", "100%", "--json", project.json]
    outcome = project.command(*words, "--", sys.executable, script, "-k")
    assert (outcome.code, outcome.only["verdict"]) == (1, "regressed"), outcome.output
    assert outcome.document["command"][-4:] == ["--", sys.executable, str(script), "-k"]
    assert outcome.output.rstrip().endswith("' -k")
    assert outcome.document["reach"]["ran"]["app.py"] == [1]
    assert "[[accept]]" not in outcome.output


@starts_commands
@pytest.mark.parametrize("side", ["base", "head"])
def test_a_command_that_fails_on_either_side_is_an_error_with_its_last_output(project, side):
    good, bad = "print(1)", "import sys; print('no model'); sys.exit(7)"
    project.write("tool.py", bad if side == "base" else good)
    project.commit()
    project.write("tool.py", good if side == "base" else bad)
    outcome = project.command("compare", "main", "--", "python", "tool.py")
    assert outcome.code == 3
    assert "python exited with status 7" in outcome.output
    assert "no model" in outcome.output


@starts_commands
def test_what_the_base_does_not_repeat_is_left_out_and_the_rest_is_compared(project):
    code = """
        import json, uuid
        print("took 0.05 s")
        print("run", uuid.uuid4())
        json.dump({"id": str(uuid.uuid4()), "score": 0.5, "label": "cat"}, open("out.json", "w"))
    """
    tool(project, code, 'outputs = ["-", "out.json"]')
    same = changed(project, '0.05 s")', '0.02 s")').only
    assert same["verdict"] == "unchanged", same["reason"]
    assert "were not compared: out.json.id, stdout.line.2" in str(same["notes"])
    wrong = changed(project, "cat", "dog").only
    assert wrong["verdict"] == "wrong"
    assert wrong["reason"] == "output 'out.json.label' differs: it is dog, not cat"


@starts_commands
def test_an_output_that_only_head_varies_or_does_not_write_fails(project):
    tool(project, "import uuid; open('out.txt', 'w').write('a')", 'outputs = "out.txt"')
    assert changed(project, "'a'", "str(uuid.uuid4())").only["verdict"] == "wrong"
    project.write("out.txt", "left from an earlier run")
    case = changed(project, "'out.txt', 'w'", "'other.txt', 'w'").only
    assert (case["verdict"], "did not write out.txt" in case["reason"]) == ("error", True)


@starts_commands
def test_a_printed_figure_is_gated_budgeted_and_can_be_accepted(project):
    defaults = QUICK + 'threshold = "50%"\ngate = "speed"\n'
    tool(project, "print('speed: 300.')", SPEED, defaults=defaults, block='budget.speed = "50/s"')
    slower = changed(project, "300", "100")
    assert slower.only["metrics"]["speed"]["verdict"] == "regressed", slower.output
    project.append("perfsuite.toml", pasted(slower.output))
    assert project.perfsuite("compare", "main").only["verdict"] == "accepted"
    project.edit("tool.py", "100", "10")
    assert project.perfsuite("run").only["status"] == "failed"
    project.edit("tool.py", "speed", "pace")
    assert "printed nothing that matches" in project.perfsuite("run").only["reason"]


@pytest.mark.parametrize(
    ("unit", "printed", "expected"),
    [("ms", "t=1 t=2.5", (0.0025, "s", "lower")), ("tok/s", "t=1,200.", (1200, "1/s", "higher"))],
)
def test_a_figure_is_the_last_one_and_is_stored_in_its_base_unit(unit, printed, expected):
    figure = PrintedFigure(pattern=r"t=([\d.,]+)", unit=unit)
    assert (figure.read(printed), figure.metric("t").unit, figure.metric("t").better) == expected


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (SPEED.replace("figures.speed", "figures.latency"), "measures 'latency' itself"),
        (SPEED.replace("figures.speed", "figures.Speed"), "lower case"),
        (SPEED.replace("(", "").replace(")", ""), "needs one group"),
        (SPEED.replace(")", ""), "not a regular expression"),
        (SPEED.replace("img/s", "points"), "set `better`"),
    ],
)
def test_a_figure_that_cannot_work_is_refused(project, keys, words):
    with pytest.raises(MatrixError, match=words):
        load_matrix(tool(project, "", keys))


def test_paths_into_the_working_tree_are_the_checkouts_but_for_an_environment(tmp_path):
    users, own = tmp_path / "repo", tmp_path / "checkout"
    (users / ".venv").mkdir(parents=True)
    (users / ".venv/pyvenv.cfg").touch()
    context = Context(own / "sub", None, None, checkout=own, working_tree=users)
    words = ["./tool", f"--in={users}/a", f"{users}2/a", f"cd {users} ; {users}/.venv/bin/x"]
    assert context.own_command(words)[:3] == [f"{own}/sub/tool", f"--in={own}/a", words[2]]
    assert context.own_command(words)[3] == f"cd {own} ; {users}/.venv/bin/x"
    assert context.own_command(["../.venv/bin/x"])[0].startswith(str(users))


def saved(save, value):
    save(stream := io.BytesIO(), value)
    return stream.getvalue()


def png(value, **how):
    from PIL import Image

    image = Image.fromarray(np.full((4, 4, 3), value, "uint8"))
    return saved(lambda stream, _: image.save(stream, "png", **how), None)


@pytest.mark.parametrize(
    ("suffix", "first", "close", "far"),
    [
        (".npy", *(saved(np.save, np.float32([n])) for n in (1, 1.00001, 1.01))),
        (".npz", *(saved(np.savez, np.float32([n])) for n in (1, 1.00001, 1.01))),
        (".png", png(100), png(101, compress_level=0), png(110)),
        (".json", b'{"a": [1.0], "b": 2}', b'{"b":2,"a":[1.00001]}', b'{"a": [1.01], "b": 2}'),
        (".jsonl", b'{"a": 1.0}\n{"a": 2}', b'{"a": 1.00001}\n{"a": 2}', b'{"a": 1.0}\n{"a": 3}'),
        (".txt", b"a 1.0\n", b"a 1.0\n", b"a 1.00001\n"),
        (".txt", b"caf\xe9", b"caf\xe9", b"caf\xe8"),
        (".bin", b"\0\1", b"\0\1", b"\0\2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_are_compared_by_their_kind(suffix, first, close, far):
    first, close, far = (portable_leaves(by_kind(each, suffix)) for each in (first, close, far))
    assert first_difference(first, close, Limits()) is None
    assert first_difference(first, far, Limits())
