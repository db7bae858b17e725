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


def result_rows(
    run: RunSettings, dataset: Dataset, choice: Choice, evaluations: Sequence[Evaluation]
) -> Iterator[dict[str, Any]]:
    recipe = run.model
    of_model = {
        "model_id": choice.model.id,
        "origin": "trained",
        "dataset": recipe.dataset,
        "algorithm": recipe.algorithm,
        "backbone": recipe.backbone,
        "held_out": recipe.held_out,
        "seed": recipe.seed,
        "selection": recipe.selection,
        "train_epsilon": recipe.epsilon,
    }
    selection = selection_details(run, choice)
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
        ]
    )
    shared_warnings = [*selection_warnings(run, choice), *dataset.warnings()]

    for evaluation in evaluations:
        environment = evaluation.environment
        for figure in evaluation.figures:
            question = _bearing(evaluation.question, figure.metric)
            yield {
                **of_model,
                **{name: question.get(name) for name in ("epsilon", "norm", "sigma", "smoothing")},
                **asdict(figure),
                "evaluation_id": evaluation.id,
                "setting_id": digest([setting, question, figure.metric, figure.radius]),
                "environment": environment,
                "role": "target" if environment == recipe.held_out else "source",
                "warnings": [*evaluation.warnings, *shared_warnings],
                "details": figure.details | selection | {"device": evaluation.device},
            }


def _bearing(question: Question, metric: str) -> dict[str, Any]:
    """The settings that bear on this metric. Which other attacks were asked for does not."""
    if not isinstance(question, AttackSettings):
        return question.identifying()
    return question.identifying() | {"attacks": None} if metric in ATTACKS.names else {}
