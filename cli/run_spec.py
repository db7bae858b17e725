"""Submit a spec, follow it to its end, and judge it: what `run` and `audit` share."""

import json
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Annotated, Self

import typer

from shiftproof.cli.output.progress import label, watch
from shiftproof.cli.output.summary import print_summary
from shiftproof.cli.output.sweeps import choices
from shiftproof.cli.output.tables import print_envelopes, print_misdescriptions, print_results
from shiftproof.cli.output.terminal import say
from shiftproof.cli.require_option import Requirement, parse, parse_accepted
from shiftproof.client import Client, ServiceError
from shiftproof.client.connection import Document
from shiftproof.core.errors import InputError, ShiftproofError
from shiftproof.core.text.numbers import counted
from shiftproof.store.settings import Settings

NOT_MET = 3
_OTHERS_NAMED = 3

AsJson = Annotated[bool, typer.Option("--json", help="Print the result rows as a JSON list.")]
Require = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CONDITION",
        help='Exit with 3 unless every such figure passes: "target.autoattack>=0.4", or '
        '"target.certified@0.5>=0.3" at one radius, or "target.pgd.balanced>=0.4" over the '
        'classes, or "target.corrupted\\[fog:3]>=0.5" under one corruption. Repeat it for several.',
    ),
]
Accept = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CODE", help="Let a figure pass --require though this warning puts it in doubt."
    ),
]


@dataclass(frozen=True)
class Gate:
    """The requirements, and the doubts that they let pass."""

    requirements: list[Requirement]
    accepted: list[str]

    @classmethod
    def of(cls, require: list[str] | None, accept: list[str] | None) -> Self:
        gate = cls(list(map(parse, require or [])), parse_accepted(accept or []))
        if gate.accepted and not gate.requirements:
            raise InputError("--accept has no effect without --require. Add that, or leave it out.")
        return gate

    def require_measured_by(self, planned: Document) -> None:
        for requirement in self.requirements:
            requirement.require_measured_by(planned["runs"])


@dataclass(frozen=True)
class Finished:
    experiment: Document
    rows: list[Document]
    # Both are empty if only the rows are to be printed.
    certificates: list[Document]
    summary: Document

    def print(self, *, as_json: bool) -> None:
        print_misdescriptions(self.rows, as_json=as_json)
        if as_json:
            print(json.dumps(self.rows, indent=1))
        else:
            print_summary(self.summary)
            print_results(self.rows)
            print_envelopes(self.certificates)

    def conclude(self, gate: Gate) -> None:
        """Say what failed and what is met, and exit with the status for that."""
        runs = self.experiment["runs"]
        for line in choices(self.experiment):
            say(line)
        for each in (each for each in runs if each["status"] != "succeeded"):
            cause = f": {each['error']}" if each["error"] else "."
            say(f"{label(each)} {each['status']}{cause}")
        findings = [each.judge(runs, self.rows, gate.accepted) for each in gate.requirements]
        for finding in findings:
            say("\n".join(finding.lines))
        if self.experiment["status"] != "succeeded":
            raise typer.Exit(1)
        if not all(finding.met for finding in findings):
            raise typer.Exit(NOT_MET)


def run_spec(settings: Settings, spec: Document, *, rows_only: bool) -> Finished:
    """Run the spec to its end, with workers of its own if there is no service. Ctrl-C cancels."""
    from shiftproof.cli.local.embedded import connect
    from shiftproof.cli.local.workers import LocalWorkers, interrupt_on_termination

    workers = None
    if settings.url is None:
        workers = LocalWorkers(settings, settings.home / "worker.log")
    interrupt_on_termination()
    with ExitStack() as stack:
        client = stack.enter_context(connect(settings))
        experiment = client.submit(spec, runs=False)
        try:
            size = counted(sum(experiment["counts"].values()), "run")
            say(f"Experiment {experiment['id']}: {size}.")
            _mention_others(client, experiment["id"])
            if workers is not None:
                stack.enter_context(workers)
            for _ in watch(client, experiment):
                if workers is not None:
                    workers.require_working()
        except (KeyboardInterrupt, ShiftproofError):  # or its runs would hold up the next spec
            with suppress(ServiceError):
                client.cancel(experiment["id"], runs=False)
                say("Cancelled. Finished models and evaluations are kept for the next time.")
            raise
        experiment = client.experiment(experiment["id"])
        rows = client.results(experiment_id=experiment["id"])
        if rows_only:
            return Finished(experiment, rows, [], {})
        certificates = client.certificates(experiment["id"])
        return Finished(experiment, rows, certificates, client.summary(experiment["id"]))


def _mention_others(client: Client, own_id: str) -> None:
    """Name the experiments that share the workers, such as one whose command was killed."""
    found = client.experiments(unfinished=True, limit=_OTHERS_NAMED + 2)
    if others := [each["id"] for each in found if each["id"] != own_id]:
        named = ", ".join(others[:_OTHERS_NAMED]) + ", …" * (len(others) > _OTHERS_NAMED)
        say(
            f"It takes turns with unfinished experiments: {named}. `shiftproof experiments list` "
            "shows them, and `shiftproof experiments cancel ID` stops one."
        )
