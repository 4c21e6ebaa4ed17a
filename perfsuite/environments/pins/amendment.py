"""How one side's packages are to differ from those of the user's interpreter."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from perfsuite.environments.build_kinds import kind_of
from perfsuite.environments.pins.pin import Pin


@dataclass(frozen=True)
class Wanted:
    """A package that a side asks for, beside what the other side asks for under that name."""

    pin: Pin
    rival: Pin | None = None

    @property
    def is_other_build(self) -> bool:
        """Whether the two differ in something that the installed version cannot vouch for."""
        pin, rival = self.pin, self.rival
        if rival is None:
            return bool(pin.source or pin.build_options)
        has_other_files = pin.hashes and rival.hashes and set(pin.hashes).isdisjoint(rival.hashes)
        return bool(
            pin.source
            or rival.source
            or (pin.index, pin.build_options, pin.content)
            != (rival.index, rival.build_options, rival.content)
            or (pin.specifier == rival.specifier and has_other_files)
            or (self.names_other_kind and not kind_of(pin.version))
        )

    @property
    def names_other_kind(self) -> bool:
        """Whether the pins themselves ask for different kinds of build."""
        rivals = kind_of(self.rival.version) if self.rival else ""
        return bool(self.pin.version) and kind_of(self.pin.version) != rivals


@dataclass(frozen=True)
class Amendment:
    wanted: Sequence[Wanted] = ()  # the pins that the change has touched
    limits: Sequence[Pin] = ()  # the others, for whatever has to be installed along with those
    required: Sequence[Pin] = ()  # all that the project installs on this side
    # What the other side has in place of the wanted. Of all that those bring, this side has only
    # what it needs itself.
    rivals: Sequence[Pin] = ()
    # Those whose upper limit only the other side has, so that this side may get a newer release.
    uncapped: Sequence[Wanted] = ()
    projects: Collection[str] = ()  # installed copies of the project, whose needs are one side's
    kept: Collection[str] = ()  # that the side does not ask for, and cannot load without
