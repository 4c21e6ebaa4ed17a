import resource
import subprocess
import sys
from pathlib import Path

import pytest

from perfsuite.report.csv_file import continuation

HEADER, ROW = ["id", "median"], {"id": "a", "median": 0.021}


@pytest.mark.parametrize(
    ("saved", "added"),
    [
        ("id;median\nb;2,10E-05\n", "a;0,021"),
        ('id,median\nb,"0,021"\n', 'a,"0,021"'),
        ("median\tid\n-1,5\tb\n", "0,021\ta"),
        ("id;median\nb;1.234,5\n", "a;0,021"),
        ("id;median\nb;1,234\nc;0,5\n", "a;0,021"),
        ('id,median\nb,"1,234.5"\n', "a,0.021"),
        ("id,median\nb,1.234\n", "a,0.021"),
        ("id;median\n1,5;0.5\n", "a;0.021"),
        ("Nightly runs, by case;\n\nid;median\nb;0,5", "\r\na;0,021"),
        ("sep=;\n ID ;note;Median\n", "a;;0.021"),
    ],
)
def test_rows_follow_the_files_own_style(saved, added):
    assert continuation(saved.encode(), HEADER, [ROW]).decode() == f"{added}\r\n"


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", "cp1252"]
)
def test_rows_follow_the_files_encoding_without_a_second_mark(encoding):
    text = "\ufeff" * (encoding != "cp1252") + "id,median\r\ncafé,0.5\r\n"
    added = continuation(text.encode(encoding), HEADER, [{**ROW, "id": "thé"}])
    assert added == "thé,0.021\r\n".encode(encoding)


@pytest.mark.parametrize(
    ("saved", "complaint"),
    [
        ("id;median\nb;1,234\n", "thousands or decimals"),
        ("id;median\nb;0,5\nc;0.5\n", "both 0.5 and 0,5"),
        ("A title\nname,time\n", "other columns"),
    ],
)
def test_a_style_that_cannot_be_told_is_named(saved, complaint):
    with pytest.raises(ValueError, match=complaint):
        continuation(saved.encode(), HEADER, [ROW])


def test_a_size_limit_leaves_whole_rows(tmp_path):
    run = Path(__file__).parents[1] / "samples/results-format-1.json"
    command = [sys.executable, "-m", "perfsuite", "report", run, "--csv", tmp_path / "r.csv"]
    subprocess.run(command, check=True, capture_output=True)
    before = (tmp_path / "r.csv").read_bytes()
    limit = (len(before) + 100,) * 2
    done = subprocess.run(
        command,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
    )
    assert (done.returncode, (tmp_path / "r.csv").read_bytes()) == (2, before)
