"""An attempt's log, as it is stored."""

from collections import deque

_HEAD, _TAIL = 8_000, 56_000


class RunLog:
    """A bounded log. It keeps the start, which says what ran, and the end, which says why not."""

    def __init__(self) -> None:
        self.lines = 0
        self._head = ""
        self._tail: deque[str] = deque()
        self._tail_size = 0
        self._dropped = 0

    def add(self, line: str) -> None:
        line = line[-_TAIL + 1 :] + "\n"
        if not self._tail and len(self._head) + len(line) <= _HEAD:
            self._head += line
        else:
            self._tail.append(line)
            self._tail_size += len(line)
            while self._tail_size > _TAIL:
                self._tail_size -= len(self._tail.popleft())
                self._dropped += 1
        self.lines += 1

    def __str__(self) -> str:
        gap = f"… {self._dropped:,} lines left out …\n" if self._dropped else ""
        return self._head + gap + "".join(self._tail.copy())
