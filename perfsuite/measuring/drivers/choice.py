"""Chooses a case's driver from those in this package, so a new one needs only its own module."""

from collections.abc import Sequence

from perfsuite.matrix.plugins import built_in
from perfsuite.measuring import drivers
from perfsuite.measuring.drivers.driver import Driver
from perfsuite.measuring.launching.launch import Launch


def driver_for(launches: Sequence[Launch]) -> Driver:
    kinds = sorted(built_in(drivers, Driver), key=lambda kind: -kind.precedence)
    return next(kind for kind in kinds if kind.suits(launches))(launches[-1].side.case)
