"""Time left, from the recent rate of progress."""

from collections import deque

_WINDOW_SECONDS = 600
_LEAST_SECONDS = 2


class EtaEstimator:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque()

    def seconds_left(self, moment: float, share: float) -> float | None:
        self._samples.append((moment, share))
        while len(self._samples) > 2 and moment - self._samples[1][0] >= _WINDOW_SECONDS:
            self._samples.popleft()
        since, before = self._samples[0]
        if moment - since < _LEAST_SECONDS or share <= before:
            return None
        return (1 - share) * (moment - since) / (share - before)

    def forget(self) -> None:
        """Forget the rate, as work that is resumed or reused moves the share in no time."""
        self._samples.clear()
