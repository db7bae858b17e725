"""Read the lines of results.jsonl files into one log for each training."""

import json
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from shiftproof.core.errors import InputError
from shiftproof.core.hashing import digest_bytes
from shiftproof.core.text.names import quoted, storable
from shiftproof.spec.field_types import Text

MAX_BYTES = 2**31
MAX_TRAININGS = 100_000
MAX_DOMAINS = 100
_MAX_LINE = 2**16
_MAX_LINES = 5_000_000
_MAX_DAMAGED = 10_000
_MAX_NAMED = 3
# DomainBed's number of steps, unless --steps gives another.
_USUAL_STEPS = 5001
# Its keys are sorted, so this begins every record.
_OPENING = re.compile(r'(?=\{"args":)')

_Count = Annotated[int, Field(ge=0, lt=2**32)]
_Share = Annotated[float, Field(ge=0, lt=1)]
_Name = Annotated[Text, Field(pattern=r"\w")]


class Arguments(BaseModel):
    """The arguments of DomainBed's train.py. Forks add their own."""

    model_config = ConfigDict(extra="allow")

    dataset: _Name
    algorithm: _Name
    test_envs: list[_Count]
    trial_seed: _Count = 0
    hparams_seed: _Count = 0
    seed: _Count = 0
    steps: _Count | None = None
    checkpoint_freq: _Count | None = None
    holdout_fraction: _Share = 0.2
    uda_holdout_fraction: _Share = 0
    task: Text = "domain_generalization"
    hparams: Any = None


@dataclass
class Log:
    """One training's accuracies at each checkpoint."""

    file: str
    # Of its arguments, so it stays the same as the log grows or moves.
    id: str
    args: Arguments
    hparams: dict[str, Any]
    domains: int
    done: bool
    # By step: each domain's accuracy on its out split, and then each of `unseen` on its in split.
    steps: dict[int, "array[float]"] = field(default_factory=dict)

    @property
    def unseen(self) -> list[int]:
        return sorted(set(self.args.test_envs))

    @property
    def finished(self) -> bool:
        """A `done` file may be left from an earlier attempt, or may not have been copied."""
        reached = max(self.steps) + 1 >= (self.args.steps or _USUAL_STEPS)
        return reached or (self.done and not self.args.steps)

    def outside(self, step: int, domain: int) -> float:
        return self.steps[step][domain]

    def inside(self, step: int, domain: int) -> float:
        return self.steps[step][self.domains + self.unseen.index(domain)]


class Remarks:
    """What was passed over or mended: each kind once, with its first places."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = defaultdict(dict)

    def add(self, remark: str, place: str) -> None:
        self._places[remark][place] = None

    def __iter__(self) -> Iterator[str]:
        for remark, places in self._places.items():
            more = len(places) - _MAX_NAMED
            named = "; ".join(list(places)[:_MAX_NAMED]) + f" and {more:,} more" * (more > 0)
            yield f"{remark}: {named}."


def read_logs(path: Path, remarks: Remarks) -> list[Log]:
    """Read joined results files. A line `{"file": NAME, "done": BOOL}` names those that follow."""
    logs: dict[tuple[str, str], Log] = {}
    file, done, start, damaged = "", False, 0, 0
    files = set()
    for number, record in _records(path):
        place = f"{file}, " * bool(file) + f"line {number - start}"
        if record is None:
            remarks.add("Lines that are cut short or damaged are left out", place)
            if (damaged := damaged + 1) > _MAX_DAMAGED:
                raise InputError(f"{place}: too many lines are not JSON. Send results.jsonl files.")
        elif record.keys() == {"file", "done"}:
            file, done, start = _plain(str(record["file"]))[-200:], record["done"] is True, number
            files.add(file)
        else:
            try:
                log = _log_of(record, logs, file, done)
                _add(log, record, remarks, place)
            except InputError as error:
                raise InputError(f"{place}: {error}") from None
            except RecursionError:
                raise InputError(f"{place}: the record is nested too deeply.") from None
        if max(len(logs), len(files)) > MAX_TRAININGS:
            raise InputError(f"an import takes {MAX_TRAININGS:,} runs at most. Import it in parts.")
    found = [log for log in logs.values() if log.steps]
    for name in sorted(files - {log.file for log in found}):
        remarks.add("Files with no whole record are left out", name)
    return found


def _records(path: Path) -> Iterator[tuple[int, dict[str, Any] | None]]:
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    with path.open(encoding=encoding, errors="replace") as text:
        for number, line in enumerate(iter(partial(text.readline, _MAX_LINE), ""), 1):
            if len(line) == _MAX_LINE:
                raise InputError(
                    f"a line is longer than {_MAX_LINE:,} characters. Send results.jsonl files, "
                    "which have one record on each line."
                )
            if number > _MAX_LINES:
                raise InputError(
                    f"an import takes {_MAX_LINES:,} lines at most. Import it in parts."
                )
            if (record := _parsed(line)) is not None:
                yield number, record
            else:  # a restarted run writes on where the last one was cut off
                yield from (
                    (number, _parsed(part)) for part in _OPENING.split(line) if part.strip()
                )


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _log_of(record: dict[str, Any], logs: dict[tuple[str, str], Log], file: str, done: bool) -> Log:
    given, hparams = record.get("args"), record.get("hparams")
    if not isinstance(given, dict) or not isinstance(hparams, dict):
        raise InputError("this is no record of DomainBed's, which has args, hparams and step.")
    identity = digest_bytes(json.dumps(given, sort_keys=True).encode())[:16]
    if (file, identity) not in logs:
        args = _arguments(given)
        domains = len(list(takewhile(lambda at: f"env{at}_out_acc" in record, count())))
        if not max([1, *args.test_envs]) < domains <= MAX_DOMAINS:
            raise InputError(
                f"the record has an env<N>_out_acc for {domains} domains, and its test_envs are "
                f"{quoted(args.test_envs)}. It needs 2 to {MAX_DOMAINS}, with those among them."
            )
        name = file or _plain(str(given.get("output_dir", identity)))[-200:]
        flat = {_plain(key): as_scalar(value) for key, value in hparams.items()}
        logs[file, identity] = Log(name, identity, args, flat, domains, done)
    return logs[file, identity]


def _arguments(given: dict[str, Any]) -> Arguments:
    try:
        return Arguments.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
        name = _plain(str(next(iter(fault["loc"]), "")))
        raise InputError(f"args.{name} is not as DomainBed writes it: {fault['msg']}.") from None


def _add(log: Log, record: dict[str, Any], remarks: Remarks, place: str) -> None:
    step = record.get("step")
    if not isinstance(step, int | float) or not 0 <= step < 2**31 or step % 1:
        raise InputError(f"its step is {quoted(step)}, and must be a whole number.")
    names = [f"env{at}_out_acc" for at in range(log.domains)]
    names += [f"env{at}_in_acc" for at in log.unseen]
    accuracies = array("d", (_accuracy(record, name) for name in names))
    if any(map(math.isnan, accuracies)):
        remarks.add("Checkpoints whose accuracy is NaN are left out", place)
        return
    if log.steps.get(int(step), accuracies) != accuracies:
        # Choosing among both attempts' checkpoints would give this draw two chances.
        remarks.add("Where a run was restarted, its last attempt counts", log.file)
        while log.steps and log.steps.popitem()[0] != step:
            pass
    log.steps[int(step)] = accuracies


def _accuracy(record: dict[str, Any], name: str) -> float:
    if name not in record:
        raise InputError(f"the record lacks {name}, which selection needs.")
    value = math.nan if record[name] is None else record[name]  # jq writes NaN so
    if type(value) not in (int, float) or value < 0 or value > 1:
        raise InputError(f"{name} is {quoted(value)}, and must be a number from 0 to 1.")
    return float(value)


def as_scalar(value: object) -> object:
    """Return what any database can hold as JSON: no NaN, no NUL, and no nesting."""
    if isinstance(value, int | float | None) and abs(value or 0) < 2**53:
        return value
    return _plain(value if isinstance(value, str) else json.dumps(value, sort_keys=True))


def _plain(text: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in storable(text))
