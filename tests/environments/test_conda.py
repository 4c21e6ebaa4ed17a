"""conda and pixi make each side's environment, with the real tools and real packages."""

import json
import platform
import shutil

import pytest
from support.project import naps

pytestmark = pytest.mark.slow

CONDA = "name: mine\nchannels: [conda-forge]\ndependencies:\n  - python=3.11\n  - numpy={}\n"
PIXI = """
[workspace]
channels = ["conda-forge"]
platforms = ["{platform}"]
[dependencies]
python = "3.11.*"
numpy = "{}.*"
"""
TOOLS = {"environment.yml": ("micromamba", "mamba", "conda"), "pixi.toml": ("pixi",)}
CHILD = "subprocess.check_output(['python', '-c', 'import numpy; print(numpy.__version__)'])"


@pytest.mark.parametrize("file", TOOLS)
def test_each_side_has_its_own_numpy(project, packages, file):
    if not any(map(shutil.which, TOOLS[file])) or platform.system() != "Linux":
        pytest.skip(f"needs Linux and {TOOLS[file][0]}")
    text = CONDA if file == "environment.yml" else PIXI
    subdir = "linux-64" if platform.machine() == "x86_64" else "linux-aarch64"
    same = f"assert {CHILD}.decode().strip() == numpy.__version__"
    # The user has installed the project, whose code asks for its own version.
    origin = json.dumps({"url": project.root.as_uri(), "dir_info": {"editable": True}})
    packages.publish(
        "mine", "1", files={"mine-1.dist-info/direct_url.json": origin}, installed=True
    )
    own = "import importlib.metadata as m; m.version('mine')"
    naps(project, a=f"import numpy, subprocess; {same}; {own}; return nap(0.01)")
    project.write(file, text.format("1.26", platform=subdir))
    project.commit()
    project.write(file, text.format("2.2", platform=subdir))
    outcome = project.perfsuite("compare", "main")
    assert outcome.code == 0, outcome.output
    versions = [outcome.only[side]["versions"]["numpy"] for side in ("base", "head")]
    assert [version.rpartition(".")[0] for version in versions] == ["1.26", "2.2"]
    assert outcome.document["packages"][0]["name"] == "numpy"
    assert project.git("status", "--porcelain", "--ignored") == f"M {file}"
