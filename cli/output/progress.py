"""Follow an experiment to its end, with progress bars or, in a log, a line now and then."""

import time
from collections.abc import Iterator

from rich.progress import BarColumn, Progress, TaskID, TextColumn

from shiftproof.cli.output.terminal import err, printable, say
from shiftproof.client import Client, ServiceError
from shiftproof.client.http import Document
from shiftproof.client.polling import time_left
from shiftproof.core.errors import cure
from shiftproof.core.text.numbers import as_typed

_POLL_SECONDS = 0.5
_LOG_SECONDS = 15
_MOST_BARS = 20
_OUTAGE_SECONDS = 120
# Until the first attack is over, the time left assumes that an upload withstands on every image.
_TELLING = 0.05
_UNFINISHED = ("queued", "running")


def label(run: Document) -> str:
    if asked := run.get("distances"):
        return f"{run['dataset']}, distance {asked['metric']}"
    uploaded = run.get("model") or run.get("details", {}).get("model")
    parts = [uploaded or run["algorithm"], run["backbone"], f"held out {run['held_out']}"]
    if kind := (run.get("evaluate") or run.get("details", {})).get("kind"):
        parts.append(kind)
    if run["epsilon"] is not None:
        parts.append(f"ε {as_typed(run['epsilon'])}")
    if run["sigma"] is not None:
        parts.append(f"{run['smoothing']} σ {run['sigma']:g}")
    if run["seed"]:
        parts.append(f"seed {run['seed']}")
    return ", ".join(parts)


def notice(experiment: Document) -> str:
    """Return why an experiment cannot go on, if so, with a cure for the want of a worker."""
    cause = experiment["notice"] or ""
    start = cure(
        " `shiftproof worker --until-idle` does what is queued, and ends.",
        compose=" `docker compose start worker` starts one.",
    )
    return cause + start * ("No worker is running" in cause)


def watch(client: Client, experiment: Document) -> Iterator[None]:
    """Show progress until the experiment has ended, and yield after each look."""
    running: list[Document] = []
    with _Display(sum(experiment["counts"].values())) as display:
        while True:
            display.show(experiment, running)
            yield
            if experiment["status"] not in _UNFINISHED:
                return
            time.sleep(_POLL_SECONDS)
            experiment, running = _look(client, experiment["id"])


def _look(client: Client, experiment_id: str) -> tuple[Document, list[Document]]:
    """Fetch the experiment and its running runs, waiting out a restart of the service."""
    deadline = time.monotonic() + _OUTAGE_SECONDS
    while True:
        try:
            experiment = client.experiment(experiment_id, runs=False)
            return experiment, client.runs(experiment_id, status="running", limit=_MOST_BARS)
        except ServiceError as error:
            if (error.status or 500) < 500 or time.monotonic() > deadline:
                raise
        time.sleep(2)


class _Display(Progress):
    def __init__(self, runs: int) -> None:
        super().__init__(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=None),
            TextColumn("{task.percentage:3.0f}%"),
            TextColumn("{task.fields[left]}"),
            console=err,
            transient=True,
            disable=not err.is_terminal,
            refresh_per_second=2,
        )
        self._overall = self.add_task("", total=runs, left="")
        self._bars: dict[str, TaskID] = {}
        self._announced: set[str] = set()
        self._next_line = 0.0
        # The command's own workers take a moment to report.
        self._notices_from = time.monotonic() + _LOG_SECONDS

    def show(self, experiment: Document, runs: list[Document]) -> None:
        counts, running = experiment["counts"], {run["id"]: run for run in runs}
        ended = sum(count for status, count in counts.items() if status not in _UNFINISHED)
        summary = f"{ended} of {sum(counts.values())} runs done"
        if counts["queued"] and not counts["running"]:
            summary += ", waiting for a free worker"
        if experiment["notice"] and time.monotonic() >= self._notices_from:
            summary += f". {experiment['notice']}"
        partial = sum(run["progress"] for run in running.values())
        timed = {
            each for each, run in running.items() if not run["model"] or run["progress"] > _TELLING
        }
        self.update(
            self._overall,
            description=summary,
            completed=ended + partial,
            left=time_left(experiment) if timed == running.keys() else "",
        )

        for run_id in self._bars.keys() - running.keys():
            self.remove_task(self._bars.pop(run_id))
        for run_id, run in running.items():
            if run_id not in self._bars:
                self._bars[run_id] = self.add_task("", total=1, left="")
            if run["stage"] == "training" and time_left(run) and run_id not in self._announced:
                self._announced.add(run_id)
                say(f"{label(run)}: this will take about {time_left(run)} on its device.")
            description = printable(f"{label(run)}: {run['stage']}")
            self.update(
                self._bars[run_id],
                description=description,
                completed=run["progress"],
                left=time_left(run) if run_id in timed else "",
            )
        if self.disable and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LOG_SECONDS
            self._log()

    def _log(self) -> None:
        overall, *bars = self.tasks
        lines = [overall.description]
        for bar in bars:
            left = f", {bar.fields['left']} left" if bar.fields["left"] else ""
            lines.append(f"{bar.description} ({bar.percentage:.0f}%{left})")
        say("; ".join(lines))
