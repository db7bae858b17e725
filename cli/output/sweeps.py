"""Say what a search chose, and what a spec would cost."""

from collections.abc import Iterator

from rich.filesize import decimal

from shiftproof.cli.output.progress import label
from shiftproof.client.http import Document
from shiftproof.core.text.numbers import duration, percent

_WEEK = 7 * 86_400
_PACES = {
    "measured": "on one device, at the pace of recent runs",
    "assumed_cpu": "on two CPU cores, at an assumed pace",
    "assumed_gpu": "on one GPU, at an assumed pace",
}


def choices(experiment: Document) -> Iterator[str]:
    for run in experiment["runs"]:
        for draw in run["draws"]:
            if draw["status"] == "failed":
                fold = f" without {draw['left_out']}" if draw["left_out"] else ""
                yield f"{label(run)}: draw {draw['draw']}{fold} failed: {draw['error']}"
        if chosen := next((draw for draw in run["draws"] if draw["selected"]), None):
            values = {"batch_size": chosen["batch_size"], **chosen["hparams"]}
            searched = "".join(f", {name} {values[name]:g}" for name in run["search"]["searched"])
            yield (
                f"{label(run)}: {run['search']['selection']} chose draw {chosen['draw']}, "
                f"step {chosen['step']}{searched} (score {percent(chosen['score'])})."
            )


def plan_reuse(dry_run: Document) -> Iterator[str]:
    for run in dry_run["runs"]:
        work = "trains nothing" if run["reused"] else "trains"
        if run["draws"] and not run["reused"]:
            found = sum(draw["reused"] for draw in run["draws"])
            work = f"trains, and reuses {found} of its search's {len(run['draws'])} trainings"
        if run["error"]:
            work = f"would fail as it did before: {run['error']}"
        if run["measured"]:
            work += f"; already measured on {', '.join(run['measured'])}"
        yield f"{run['dataset']}, {label(run)}: {work}"
    if unlisted := dry_run["total_runs"] - len(dry_run["runs"]):
        yield f"… and {unlisted:,} more, which --json lists."
    yield (
        f"Runs: {dry_run['total_runs']:,}. Trainings: {dry_run['new_trainings']:,} new, "
        f"{dry_run['reused_trainings']:,} reused."
    )
    seconds = dry_run["device_seconds"]
    yield (
        f"It needs roughly {decimal(dry_run['new_bytes'])} of storage, and "
        f"{duration(seconds, 1 if seconds > _WEEK else 2)} {_PACES[dry_run['pace']]}."
    )
