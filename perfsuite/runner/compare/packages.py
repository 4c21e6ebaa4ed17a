"""The packages that differ between two environments."""

import os

from perfsuite.results.comparison import PackageChange
from perfsuite.runner.environment import Environment
from perfsuite.runner.overlay import inspect_interpreter


def package_changes(base: Environment, head: Environment) -> list[PackageChange]:
    if (base.python, base.overlay, base.variables) == (head.python, head.overlay, head.variables):
        return []
    before, after = _packages(base), _packages(head)
    return [
        PackageChange(name=name, base=before.get(name), head=after.get(name))
        for name in sorted({*before, *after})
        if before.get(name) != after.get(name)
    ]


def _packages(environment: Environment) -> dict[str, str]:
    path = [str(environment.overlay or ""), environment.variables.get("PYTHONPATH")]
    variables = {**environment.variables, "PYTHONPATH": os.pathsep.join(filter(None, path))}
    facts = inspect_interpreter(environment.python, variables)
    return {"python": facts["build"][0].split()[0], **facts["packages"]}
