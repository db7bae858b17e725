"""Label each figure with all that identifies it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from shiftproof.core.catalogue.attacks import ATTACKS
from shiftproof.core.catalogue.recipes import (
    MEASURING_VERSION,
    TRAINING_VERSION,
    AttackSettings,
    Question,
    RunSettings,
)
from shiftproof.core.datasets.base import Dataset
from shiftproof.core.hashing import digest
from shiftproof.worker.choosing import Choice, selection_details, selection_warnings
from shiftproof.worker.measuring import Evaluation

_NO_SOURCE = (
    "no_source: every domain counts as a target, even one that this model was trained on. Name "
    "those that it never saw in held_out."
)
_WHOLE_SOURCE = (
    "whole_source: an uploaded model is scored on all of a source domain, so any of these images "
    "that it was trained on raise the figure"
)


def result_rows(
    run: RunSettings,
    dataset: Dataset,
    choice: Choice,
    evaluations: Sequence[Evaluation],
    warnings: Sequence[str] = (),
) -> Iterator[dict[str, Any]]:
    recipe, upload = run.model, run.given if run.given and run.given.uploaded else None
    of_model = {
        "model_id": choice.model.id,
        "origin": "uploaded" if upload else "trained",
        "dataset": recipe.dataset,
        "algorithm": recipe.algorithm,
        "backbone": recipe.backbone,
        "held_out": recipe.held_out,
        "seed": recipe.seed,
        "selection": recipe.selection,
        "train_epsilon": recipe.epsilon,
    }
    selection: dict[str, Any] = {"model": upload.name} if upload else selection_details(run, choice)
    if run.given and not upload:  # a row's own `sigma` is its certificate's
        selection["train_sigma"] = recipe.sigma
    # A sweep's setting is its search, whichever draw won it. One that lost draws is another.
    shared = {"seed": None, "held_out": None, "weights": choice.model.recipe.weights}
    search = [run.draws, run.searched, choice.lost] if run.draws > 1 else []
    setting = digest(
        [
            TRAINING_VERSION,
            MEASURING_VERSION,
            dataset.fingerprint(),
            recipe.identifying() | shared,
            run.max_examples,
            *search,
            *run.shortcuts.items(),
            *([upload.id] if upload else []),
        ]
    )
    shared_warnings = [*warnings, *selection_warnings(run, choice), *dataset.warnings()]
    shared_warnings += [_NO_SOURCE] * (upload is not None and not upload.sources)

    for evaluation in evaluations:
        environment = evaluation.environment
        role = "target" if environment == recipe.held_out else "source"
        seen = [_WHOLE_SOURCE] * (upload is not None and role == "source")
        for figure in evaluation.figures:
            question = _bearing(evaluation.question, figure.metric)
            yield {
                **of_model,
                **{name: question.get(name) for name in ("epsilon", "norm", "sigma", "smoothing")},
                **asdict(figure),
                "evaluation_id": evaluation.id,
                "setting_id": digest([setting, question, figure.metric, figure.radius]),
                "environment": environment,
                "role": role,
                "warnings": [*evaluation.warnings, *shared_warnings, *seen],
                "details": figure.details | selection | {"device": evaluation.device},
            }


def _bearing(question: Question, metric: str) -> dict[str, Any]:
    """The settings that bear on this metric. Which other attacks were asked for does not."""
    if not isinstance(question, AttackSettings):
        return question.identifying()
    return question.identifying() | {"attacks": None} if metric in ATTACKS.names else {}
