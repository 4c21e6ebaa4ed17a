"""A declarative performance regression suite for ML inference."""

# Every worker and every pytest imports this module, so the API is loaded only when it is used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from perfsuite.api.comparing import Side, compare
    from perfsuite.api.outcome import exit_code
    from perfsuite.api.running import check, run
    from perfsuite.api.selection import load_matrix
    from perfsuite.matrix.case import Matrix
    from perfsuite.results.comparison import CaseComparison, Comparison
    from perfsuite.results.records import CaseResult, Run

__version__ = "0.1.0"
__all__ = [
    "CaseComparison", "CaseResult", "Comparison", "Matrix", "Run", "Side",
    "check", "compare", "exit_code", "load_matrix", "run",
]  # fmt: skip

_HOMES = {
    "api.comparing": ("Side", "compare"),
    "api.outcome": ("exit_code",),
    "api.running": ("check", "run"),
    "api.selection": ("load_matrix",),
    "matrix.case": ("Matrix",),
    "results.comparison": ("CaseComparison", "Comparison"),
    "results.records": ("CaseResult", "Run"),
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            import importlib

            return getattr(importlib.import_module(f"perfsuite.{home}"), name)
    raise AttributeError(f"module 'perfsuite' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
