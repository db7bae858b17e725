"""A model's images with their outcomes, and its confusion matrices."""

from collections import Counter
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from shiftproof.api.dependencies import Shared
from shiftproof.api.offloading import Offloaded
from shiftproof.api.pages.experiments import standing
from shiftproof.api.pages.pager import PageNumber, Pager
from shiftproof.api.pages.rendering import WITH_DATA_URLS, page
from shiftproof.core.catalogue.attacks import ATTACKS
from shiftproof.core.text.names import natural_key
from shiftproof.reporting.figures.experiment_results import (
    ExperimentResults,
    Reading,
    Scope,
    gather,
)
from shiftproof.reporting.figures.labels import Names, threat
from shiftproof.reporting.image_outcomes import (
    FOOLED,
    OUTCOMES,
    ImageOutcomes,
    answer_under_attack,
    confusion,
    domains_of,
)
from shiftproof.reporting.summary.leaderboards import leaderboards
from shiftproof.reporting.summary.standings import ranked
from shiftproof.spec.field_types import Section

router = APIRouter(route_class=Offloaded)

_PAGE_SIZE, _MOST_MODELS = 48, 500
_KEPT = "with a perturbation"


class ImagesQuery(Section):
    """A value that the chosen model lacks is passed over, since it may be the last model's."""

    run: str = ""
    domain: str = ""
    label: str = ""
    outcome: str = ""
    page: PageNumber = 1


@router.get("/ui/experiments/{experiment_id}/images")
def show_images(
    experiment_id: str, query: Annotated[ImagesQuery, Query()], request: Request, services: Shared
) -> Response:
    head, experiment = standing(services, experiment_id), gather(services, experiment_id, Scope())
    readings, names = _readings(experiment), Names(experiment.runs)
    if not readings:
        return page(request, "images.html", **head, models={})
    reading = readings.get(query.run) or next(iter(readings.values()))
    models = {
        run_id: f"{names.model(each.run)}; {'no attack' if each.radius is None else threat(each)}"
        for run_id, each in [*list(readings.items())[:_MOST_MODELS], (reading.run.id, reading)]
    }
    domains = domains_of(experiment, reading)
    row = next((each for each in domains if each["environment"] == query.domain), domains[0])
    shown = _images(ImageOutcomes(experiment, reading, row), query, request)
    return page(
        request,
        "images.html",
        img_src=WITH_DATA_URLS,
        **head | shown,
        query=query,
        models=models,
        run_id=reading.run.id,
        domains=domains,
        domain=row["environment"],
    )


def _readings(experiment: ExperimentResults) -> dict[str, Reading]:
    """Return one reading of each run, by its id. The first is of the summary's leader."""
    first = [each for b in leaderboards(experiment)[:1] for each in b.readings(ranked(b)[0])]
    found: dict[str, Reading] = {}
    for each in (*first, *experiment.attacked, *experiment.of("clean"), *experiment.certified):
        found.setdefault(each.run.id, each)
    return found


def _images(outcomes: ImageOutcomes, query: ImagesQuery, request: Request) -> dict[str, Any]:
    everyone, kept = outcomes.weakest_first(), outcomes.perturbations()
    labels = Counter(row["label"] for row in everyone)
    rows = [r for r in everyone if query.label not in labels or r["label"] == query.label]
    by_outcome = {name: [row for row in rows if row["outcome"] == name] for name in OUTCOMES}
    by_outcome[_KEPT] = [row for row in by_outcome[FOOLED] if row["index"] in kept]
    chosen = by_outcome.get(query.outcome) or rows
    pager = Pager(request, query.page, len(chosen), _PAGE_SIZE, "list")
    matrices = {}
    if all(row["prediction"] for row in everyone):
        matrices["No attack"] = confusion([(row["label"], row["prediction"]) for row in everyone])
    if matrices and outcomes.reading.metric in ATTACKS.names:
        pairs = [(row["label"], answer_under_attack(row)) for row in everyone]
        matrices["Attacked"] = confusion(pairs)
    return {
        "labels": {name: labels[name] for name in sorted(labels, key=natural_key)},
        "outcomes": {name: len(own) for name, own in by_outcome.items() if own},
        "total": len(rows),
        "rows": pager.cut(chosen),
        "pager": pager,
        "thumbnails": outcomes.thumbnails(),
        "perturbations": kept,
        "matrices": matrices,
    }
