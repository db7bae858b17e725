"""Entries that installed packages add to the catalogue, through entry points."""

import logging
import re
import sys
import threading
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_args, get_origin, get_type_hints

from shiftproof.core.errors import ShiftproofError
from shiftproof.core.hashing import digest, digest_bytes
from shiftproof.core.text.names import normalise_name, quoted

log = logging.getLogger(__name__)

# Each kind's module, registry and type of entry. By name, since those modules import this one.
REGISTRIES = {
    "algorithm": ("shiftproof.core.catalogue.algorithms", "ALGORITHMS", "AlgorithmEntry"),
    "backbone": ("shiftproof.core.catalogue.backbones", "BACKBONES", "BackboneEntry"),
    "dataset": ("shiftproof.core.catalogue.datasets", "DATASETS", "DatasetEntry"),
    "evaluation": ("shiftproof.spec.kinds.registry", "KINDS", "EvaluationKind"),
}
_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}")


@dataclass(frozen=True)
class Plugin:
    entry: Any
    point: EntryPoint
    # Of its package's version and source, as they were when it was loaded.
    fingerprint: str


@dataclass
class Installation:
    """What this process has found. Each kind is loaded once, on first use."""

    loaded: dict[str, dict[str, Plugin]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def _points(self, kind: str) -> list[EntryPoint]:
        try:
            return sorted(entry_points(group=f"shiftproof.{kind}s"), key=_described)
        except Exception as error:  # any one package's damaged entry_points.txt
            self._report(f"No {kind} is plugged in, as entry points cannot be read: {error!r}.")
            return []

    def of(self, kind: str) -> dict[str, Plugin]:
        with self._lock:
            if kind not in self.loaded:
                self.loaded[kind] = {}  # a plug-in may consult the catalogue as it is imported
                if kind in REGISTRIES:
                    self.loaded[kind] = self._unambiguous(list(self._load(kind)))
            return self.loaded[kind]

    def _load(self, kind: str) -> Iterator[Plugin]:
        module, *members = REGISTRIES[kind]
        registry, expected = (resolve_name(f"{module}:{member}") for member in members)
        taken = dict(ChainMap(*(_names(registry[name]) for name in registry.built_in)))
        for point in self._points(kind):
            light = "torch" not in sys.modules
            try:
                entry = _checked(point.load(), expected, taken)
                yield Plugin(entry, point, _fingerprint(entry, point))
            except ShiftproofError as error:
                self._report(f"{_described(point)} is left out: {error}")
            except (Exception, SystemExit) as error:
                self._report(f"{_described(point)} is left out: it raised {error!r}.")
            if light and "torch" in sys.modules:
                self._report(
                    f"{_described(point)} imports torch, which an API host may lack. Keep the "
                    "entry in a module apart from its implementation."
                )

    def _unambiguous(self, plugins: list[Plugin]) -> dict[str, Plugin]:
        """Drop all plug-ins that share a name, or two hosts might run different code under it."""
        uses = Counter(name for each in plugins for name in _names(each.entry))
        found = {}
        for each in plugins:
            if all(uses[name] == 1 for name in _names(each.entry)):
                found[each.entry.name] = each
            else:
                self._report(
                    f"{_described(each.point)} is left out: another plug-in is also named "
                    f"{each.entry.name}, or shares a metric. Uninstall one, or rename its entry."
                )
        return found

    def _report(self, problem: str) -> None:
        self.problems.append(problem)
        log.warning("%s", problem)


installation = Installation()


def plugged_in(kind: str) -> Sequence[Any]:
    return [plugin.entry for plugin in installation.of(kind).values()]


def problems() -> list[str]:
    for kind in REGISTRIES:
        installation.of(kind)
    return installation.problems


def fingerprints(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the fingerprints of the plug-ins that these settings name, by kind."""
    return {kind: plugin.fingerprint for kind, plugin in _named_in(settings)}


def require_unchanged(settings: Mapping[str, Any]) -> None:
    """Refuse a plug-in that has changed on disk since this process imported it."""
    for _, plugin in _named_in(settings):
        try:
            unchanged = _fingerprint(plugin.entry, plugin.point) == plugin.fingerprint
        except (ShiftproofError, OSError):
            unchanged = False
        if not unchanged:
            raise ShiftproofError(
                f"The plug-in {plugin.entry.name} has changed since this worker loaded it. "
                "Restart the service, and retry the experiment."
            )


def _named_in(settings: Mapping[str, Any]) -> list[tuple[str, Plugin]]:
    found = [(k, installation.of(k).get(settings[k])) for k in REGISTRIES if k in settings]
    return [(kind, plugin) for kind, plugin in found if plugin]


def _names(entry: Any) -> dict[str, str]:
    """Return the names that an entry takes up, by their normal form."""
    names = (entry.name, *getattr(entry, "reserved_names", ()))
    return {normalise_name(name): name for name in names}


def _described(point: EntryPoint) -> str:
    package = point.dist.name if point.dist else point.module
    return f"The plug-in {point.name} of {package} ({point.group})"


def _checked(entry: Any, expected: type, taken: Mapping[str, str]) -> Any:
    """Check an entry's types, since one wrong field would break every listing."""
    if not isinstance(entry, expected):
        raise ShiftproofError(f"it gives {quoted(entry)}, which is no {expected.__name__}.")
    given = vars(entry)
    for name, hint in get_type_hints(expected).items():
        if name in given and not _fits(given[name], hint):
            raise ShiftproofError(f"its {name} cannot be {quoted(given[name])}.")
    for key, name in _names(entry).items():
        if key in taken:
            raise ShiftproofError(f"{taken[key]} is built in. Give its entry another name.")
        if not _NAME.fullmatch(name):
            raise ShiftproofError(f"name it with a-z, 0-9 and _, and not {quoted(name)}.")
    if "survey" in given:  # the API calls it
        resolve_name(given["survey"])
    return entry


def _fits(value: Any, hint: Any) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is tuple:
        return isinstance(value, tuple | list) and all(_fits(each, parts[0]) for each in value)
    if origin is Mapping:
        return isinstance(value, Mapping) and all(
            _fits(key, parts[0]) and _fits(each, parts[1]) for key, each in value.items()
        )
    # Unions and literals are left to the code that reads them.
    return origin is not None or isinstance(value, int | float if hint is float else hint)


def _fingerprint(entry: Any, point: EntryPoint) -> str:
    """Hash a plug-in's version and source, so that an edit to an editable install counts."""
    modules = (point.module, entry.implementation)
    sources = {
        f"{package}/{path.relative_to(root).as_posix()}": digest_bytes(path.read_bytes())
        for package in {re.split(r"[.:]", module)[0] for module in modules} - {"shiftproof"}
        for root in _places(package)
        for path in (root.rglob("*.py") if root.is_dir() else [root])
        if path.is_file()
    }
    return digest([point.dist and point.dist.version, sources])


def _places(package: str) -> list[Path]:
    """Return a package's paths, without importing it."""
    if (spec := find_spec(package)) is None:
        raise ShiftproofError(
            f"its implementation is in {quoted(package)}, which is not installed."
        )
    return [Path(each) for each in spec.submodule_search_locations or [str(spec.origin)]]
