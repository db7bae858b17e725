"""Attack and certify any classifier, with no service running.

The names in `__all__` are the public library. They load on first use, so that an API host can
read the catalogue without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shiftproof.core.library import AttackReport, CertificateReport, certify, evaluate

__all__ = ["AttackReport", "CertificateReport", "certify", "evaluate"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from shiftproof.core.errors import require_numeric_stack

    require_numeric_stack()
    return getattr(import_module("shiftproof.core.library"), name)
