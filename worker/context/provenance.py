"""What an attempt ran on, and how long each part took."""

import platform
from functools import cache
from importlib.metadata import version
from time import monotonic
from typing import Any

from shiftproof.core.catalogue.configs import MEASURING_VERSION, TRAINING_VERSION
from shiftproof.store.db.tables import now

_PACKAGES = ("shiftproof", "torch", "torchvision", "timm", "pyautoattack", "numpy", "pillow")


class Provenance:
    def __init__(self) -> None:
        self.facts: dict[str, Any] = {"host": platform.node(), "versions": _versions()}
        self._stages: list[dict[str, Any]] = []
        self._since = monotonic()

    def begin(self, stage: str) -> None:
        self._stages = self._timed()
        self._stages.append({"stage": stage, "started_at": now().isoformat(), "resumed": None})
        self._since = monotonic()

    def progressed(self) -> None:
        if self._stages and "first_progress_at" not in self._stages[-1]:
            self._stages[-1]["first_progress_at"] = now().isoformat()

    def resumed(self, checkpoint: dict[str, Any]) -> None:
        self._stages[-1]["resumed"] = checkpoint

    def document(self) -> dict[str, Any]:
        return self.facts | {"stages": self._timed()}

    def _timed(self) -> list[dict[str, Any]]:
        seconds = {"seconds": round(monotonic() - self._since, 3)}
        return [*self._stages[:-1], *(last | seconds for last in self._stages[-1:])]


@cache
def _versions() -> dict[str, str]:
    methods = {"training_method": str(TRAINING_VERSION), "measuring_method": str(MEASURING_VERSION)}
    own = {"python": platform.python_version()}
    return own | {name: version(name) for name in _PACKAGES} | methods
