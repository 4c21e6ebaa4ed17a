"""Made-up packages: an index of wheels, and a site folder that has some of them installed."""

import zipfile
from pathlib import Path

from support.models import save_wheel


class Packages:
    """`site` is on the PYTHONPATH of what the test starts, and pip looks only in `wheels`."""

    def __init__(self, folder: Path, monkeypatch):
        self.wheels, self.site = folder / "wheels", folder / "site"
        self.wheels.mkdir()
        self.site.mkdir()
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", str(self.wheels))
        monkeypatch.setenv("PYTHONPATH", str(self.site))

    def publish(self, name, version, code="", *, installed=False, to=None, **more):
        path = save_wheel(to or self.wheels, name, version, code, **more)
        if installed:
            zipfile.ZipFile(path).extractall(self.site)
        return path
