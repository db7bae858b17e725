"""Find every module that a model holds, also where torch does not look."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType

from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

# How many containers, closures and plain objects may lie between a module and its member.
_DEEPEST = 5
# A longer container holds data.
_LONGEST = 10_000
_TORCHS_OWN = frozenset(vars(nn.Module())) - {"training"}
_NEVER_HOLDERS = (type, ModuleType, logging.Logger, Dataset, DataLoader)


def members_of(model: nn.Module, name: str = "") -> dict[nn.Module, str]:
    """Return the model, its submodules and its unregistered members, with their dotted names.

    A module comes before those that it holds.
    """
    found: dict[nn.Module, str] = {}
    seen: dict[int, object] = {}
    waiting: deque[tuple[object, str, int]] = deque([(model, name, 0)])
    while waiting:
        value, name, depth = waiting.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value  # kept alive, so that its id is not used again
        if isinstance(value, nn.Module):
            for path, module in value.named_modules(prefix=name):
                if module not in found:
                    found[module] = path
                    waiting.extend(
                        (held, dotted(path, key), 1) for key, held in attributes_of(module).items()
                    )
        elif depth <= _DEEPEST:
            waiting.extend((held, name, depth + 1) for held in _contents(value))
    return found


def attributes_of(module: nn.Module) -> dict[str, object]:
    """Return the attributes that the module's own code set, and its mode."""
    return {key: value for key, value in vars(module).items() if key not in _TORCHS_OWN}


def dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _contents(value: object) -> Iterable[object]:
    if isinstance(value, (Tensor, *_NEVER_HOLDERS)):
        return ()
    if isinstance(value, dict):
        return list(value.values()) if len(value) <= _LONGEST else ()
    if isinstance(value, list | tuple | set | frozenset | deque):
        return list(value) if len(value) <= _LONGEST else ()
    if isinstance(value, MethodType):
        return value.__self__, value.__func__
    if isinstance(value, partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, FunctionType):
        return *_closed_over(value), *(value.__defaults__ or ())
    with suppress(Exception):  # a proxy may raise anything for an attribute
        return list(vars(value).values())
    return ()


def _closed_over(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # an empty cell
            yield cell.cell_contents
