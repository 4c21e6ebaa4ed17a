"""Finds ignored data that a changed file may stand for, as a download script does for weights.

Both sides get the working tree's copy of such data, so the change would be compared with itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from perfsuite.environments.file_kinds import is_bystander
from perfsuite.environments.side import SideSetup
from perfsuite.environments.sources_of_data import build_line, gives_path, paths_in, read_parts


@dataclass(frozen=True)
class Origin:
    data: str  # a file that git ignores
    outermost: str  # the ignored folder that it is in, or else itself
    changed: str

    def problem(self, side: SideSetup) -> str:
        line = build_line(*_top_and_root(side), self.data, self.outermost, first=self.changed)
        return (
            f"both sides read the working tree's {self.data}, which git ignores, although "
            f"{self.changed} names it and has changed. So that each side makes its own, add "
            f"{line} to [defaults]. If the file is the same for both, accept `comparison`."
        )


def origins_of_data(changed: Sequence[str], sides: Sequence[SideSetup]) -> Iterator[Origin]:
    shared = {name: outermost for side in sides for name, outermost in side.loan.data.items()}
    tops = [side.checkout or side.root for side in sides]
    top, folder = _top_and_root(sides[-1])
    root = PurePosixPath(folder.relative_to(top))
    for name in (name for name in changed if shared and not is_bystander(name)):
        old, new = (read_parts(each / name) for each in tops)
        if not (edited := old ^ new):
            continue
        paths = paths_in(edited, name)
        for data, outermost in shared.items():
            if gives_path(paths, data, outermost, [PurePosixPath(name).parent, root]):
                yield Origin(data, outermost, name)


def _top_and_root(side: SideSetup) -> tuple[Path, Path]:
    """Return the checkout's top and the matrix's folder, or the top twice if that is outside."""
    top = side.checkout or side.root
    return top, side.root if side.root.is_relative_to(top) else top
