"""When a case moves on to other fork servers."""

from perfsuite.measuring.launching.forks.pool import Lease

# With the plain launch, a change has shown under several hash seeds before it is confirmed.
_MOST_TRIALS = 4
_TIME_FOR_SERVERS = 1 / 4  # of the time of the launches that they serve


class Rotation:
    """Gives each trial new servers, unless the sides share theirs and new ones would be costly."""

    def __init__(self) -> None:
        self.lease = Lease(will_move_on=True)
        self._launches: list[float] = []  # the seconds of each, on the servers that are shared
        self._cost = 0.0  # of new ones

    def start_trial(self) -> None:
        is_cheap = self._cost <= _TIME_FOR_SERVERS * sum(self._launches)
        is_worn = len(self._launches) >= _MOST_TRIALS
        if is_cheap or is_worn:
            self.lease.families.clear()
            self._launches, self._cost = [], 0

    def add(self, seconds: float, seconds_of_servers: float) -> float:
        """Take in a launch of two forks. Return what another trial must spend on servers."""
        if len(self.lease.families) > 1:
            return seconds_of_servers
        self._launches.append(seconds)
        self._cost = seconds_of_servers
        return 0
