"""Where a workflow gets this release of perfsuite. A fork's run sees no variable that could say."""

import base64
import hashlib
import io
import json
import re
import zipfile
from importlib import metadata
from pathlib import Path

import perfsuite

WHEEL_NAME = f"perfsuite-{perfsuite.__version__}-py3-none-any.whl"

_WHEEL_FACTS = (
    b"Wheel-Version: 1.0\nGenerator: perfsuite\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
)


def public_source() -> str | None:
    """Where this copy was installed from, if a CI runner can reach it too."""
    origin = json.loads(metadata.distribution("perfsuite").read_text("direct_url.json") or "{}")
    if "vcs_info" not in origin or not re.fullmatch(r"https://[^@]+", origin["url"]):
        return None
    return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"


def wheel() -> bytes:
    """Of the installed files, as the sources that built them may be gone."""
    package, installed = Path(perfsuite.__file__).parent, metadata.distribution("perfsuite")
    info = f"perfsuite-{perfsuite.__version__}.dist-info"
    files = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{info}/WHEEL"] = _WHEEL_FACTS
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
