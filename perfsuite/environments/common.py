"""What is left of a side's environment without its checkout."""

import os
from pathlib import Path

import perfsuite
from perfsuite.environments.environment import Environment


def common_part(environment: Environment, empty_folder: Path) -> Environment | None:
    """Give an environment with the side's libraries, and with none of its code or files.

    Two sides whose common parts are equal can share a fork server. It is None where a variable
    names a relative path, as only a process that starts in the checkout would find that.
    """
    config, root = environment.worker_config, environment.root
    entries = (e for value in environment.variables.values() for e in value.split(os.pathsep))
    if not config["own_code"] or any(_is_relative_path(entry, root) for entry in entries):
        return None
    top = config["own_code"]["checkout"]
    libraries = [
        folder
        for folder in config["project_path"]
        if "-packages" in folder or not Path(folder).is_relative_to(top)
    ]
    package = str(Path(perfsuite.__file__).parent)
    common = {**config, "package": package, "project_path": libraries, "own_code": None}
    return Environment(empty_folder, environment.python, environment.variables, common)


def _is_relative_path(text: str, root: Path) -> bool:
    return bool(text) and not text.startswith(os.sep) and os.path.lexists(root / text)
