"""Choose the model that a run measures."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

from shiftproof.core.analysis.halving import HalvingResult, successive_halving
from shiftproof.core.analysis.selection import Curve, ranked, read_curve
from shiftproof.core.catalogue.configs import PUBLISHED, RunSettings, TrainingConfig
from shiftproof.core.catalogue.search import ORACLE, SOURCE_VALIDATION, is_sweep, rounds
from shiftproof.core.errors import ShiftproofError
from shiftproof.core.progress import Progress, divide
from shiftproof.spec.cache_keys import training_key
from shiftproof.spec.serialization import TRAINING_CONFIG
from shiftproof.store.db.tables import Status
from shiftproof.store.models import discarding
from shiftproof.store.queue import sweeps
from shiftproof.store.queue.runs import FULL_DISK
from shiftproof.worker.context.retry import with_retry
from shiftproof.worker.context.run_context import RunContext
from shiftproof.worker.pipeline.training import Model, Outcome, Trainer


@dataclass(frozen=True)
class Choice:
    model: Model
    # Why each draw that failed did so.
    failures: dict[int, str]
    # Those of them that did not diverge, but met a fault such as a want of memory.
    lost: list[int]


class ModelSelector:
    def __init__(self, job: RunContext, run: RunSettings, trainer: Trainer) -> None:
        self._job = job
        self._run = run
        self._trainer = trainer
        self._failures: dict[int, str] = {}
        # The training key of each model that the search has made, by its id.
        self._made: dict[str, str] = {}
        self._children = []
        if is_sweep(run):
            self._children = with_retry(lambda: sweeps.children(job.database, job.claim))
        for child in self._children:
            # The disk is to blame and not the draw, so choosing without it would change the result.
            if FULL_DISK in (child.error or ""):
                raise ShiftproofError(f"Draw {child.recipe.draw}: {child.error}")
        first = ranked((child.recipe, self._curve(child)) for child in self._children)
        self._standings = HalvingResult(first, [])

    @property
    def _recipes(self) -> list[TrainingConfig]:
        """Return the finalists, best first. A later one serves if an earlier one diverges."""
        finalists = self._standings.finalists
        return [each.recipe for each in finalists] if is_sweep(self._run) else [self._run.model]

    def cost(self) -> float:
        return sum(self._costs())

    def _costs(self) -> list[float]:
        """Return the cost of each training that is still to come, by the ranking so far."""
        if not self._run.halving:
            return list(map(self._trainer.cost, self._recipes[:1]))
        return [
            self._trainer.cost(replace(recipe, steps=steps))
            for steps, places in rounds(self._run)[1:]
            for recipe in self._recipes[:places]
        ]

    def _halve(self, progress: Progress) -> None:
        parts = iter(divide(progress, self._costs()))

        def curve_of(recipe: TrainingConfig) -> Curve | None:
            outcome = self._outcome(recipe, next(parts, lambda _: self._job.advance(0)))
            if outcome.error:
                self._failures[recipe.draw] = outcome.error
                return None
            return outcome.curve

        self._standings = successive_halving(self._run, self._standings.finalists, curve_of)

    def choose(self, progress: Progress) -> Choice:
        if self._run.halving:
            self._halve(progress)
        for recipe in self._recipes:
            while isinstance(found := self._trainer.model(recipe, progress), Model):
                self._note(model_id=found.id, curve_id=None, choice=self._record(recipe))
                if with_retry(partial(self._is_discarded, found.id)):
                    continue  # by another search, just before this run named it
                self._made.pop(found.id, None)
                _discard(self._job, self._made)
                lost = {child.recipe.draw for child in self._children if child.lost}
                return Choice(found, self._failures, sorted(lost))
            self._note(curve_id=found.curve_id)
            self._failures[recipe.draw] = str(found.error)
        draw, cause = min(self._failures.items())
        many, kept = self._run.draws > 1, " that halving kept" * bool(self._standings.dropped)
        raise ShiftproofError(f"Every draw{kept} failed. Draw {draw}: {cause}" if many else cause)

    def _is_discarded(self, model_id: str) -> bool:
        with self._job.database.read() as connection:
            return discarding.is_discarded(connection, [model_id])

    def _curve(self, child: sweeps.Child) -> Curve | None:
        error = child.error
        if child.status == Status.SUCCEEDED:
            # It is trained here only if the data has changed since the child ran.
            outcome = self._outcome(child.recipe, lambda _: self._job.advance(0))
            if not (error := outcome.error):
                return outcome.curve
        self._failures.setdefault(child.recipe.draw, str(error))
        return None

    def _outcome(self, recipe: TrainingConfig, progress: Progress) -> Outcome:
        outcome = self._trainer.outcome(recipe, progress)
        if outcome.model_id:
            self._made[outcome.model_id] = training_key(recipe)
        return outcome

    def _record(self, chosen: TrainingConfig) -> dict[str, Any]:
        ranking = [
            {"draw": each.recipe.draw, "step": each.step, "score": each.score}
            for each in chain(*self._standings)
        ]
        return {"draw": chosen.draw, "ranking": ranking}

    def _note(self, **values: Any) -> None:
        reused = not self._trainer.trained_any and all(child.reused for child in self._children)
        self._job.note(**values, reused=reused)


def discard_beaten_draws(job: RunContext) -> None:
    """Keep the weights of only the best of a search's draws so far."""
    rows = with_retry(lambda: discarding.contenders(job.database, job.claim))
    recipes = {row["id"]: TRAINING_CONFIG.validate_python(row["settings"]) for row in rows}
    if ranking := ranked((recipes[row["id"]], read_curve(row["curve"])) for row in rows):
        best = ranking[0].recipe
        beaten = {name: training_key(each) for name, each in recipes.items() if each != best}
        _discard(job, beaten, training_key(best))


def _discard(job: RunContext, beaten: dict[str, str], leader: str | None = None) -> None:
    if beaten:
        with_retry(
            lambda: discarding.discard(job.database, job.artifacts, job.claim, beaten, leader)
        )


def selection_details(run: RunSettings, choice: Choice) -> dict[str, Any]:
    recipe, checkpoint = choice.model.recipe, choice.model.checkpoint
    assert checkpoint is not None
    return {
        "recipe": recipe.recipe,
        **{n: getattr(recipe, n) for n in ("init", "resolution", "stages") if getattr(recipe, n)},
        "selection_metric": recipe.selection_metric,
        "draws": run.draws,
        **({"halving": True} if run.halving else {}),
        "selected_draw": recipe.draw,
        "selected_step": checkpoint.step,
        "classifier_updates": checkpoint.updates,
        "trained_in": checkpoint.trained_in,
        "weights": recipe.weights,
        "batch_size": recipe.batch_size,
        "hparams": recipe.hparams,
    }


def selection_warnings(run: RunSettings, choice: Choice) -> list[str]:
    warnings = []
    if run.model.selection == ORACLE:
        warnings.append(
            "oracle: selection may look at 20 % of the held-out domain, so the target's figures "
            "are not those of an unseen domain"
        )
    if (run.model.protocol, run.model.selection) == (PUBLISHED, SOURCE_VALIDATION):
        warnings.append(
            "published_protocol: each source is scored on the images that chose the checkpoint, "
            "so the sources' figures flatter"
        )
    if failed := sorted(choice.failures):
        cure = "; post the spec again to try those that did not diverge" if choice.lost else ""
        warnings.append(
            f"failed_draws: {len(failed)} of {run.draws} draws failed and could not be chosen "
            f"(draw {', '.join(map(str, failed))}){cure}"
        )
    at_first = choice.model.checkpoint and choice.model.checkpoint.step == 0
    if at_first and run.model.steps > 1 and not run.model.head_first:
        warnings.append(
            "first_checkpoint: training never beat its first checkpoint in validation, so this is "
            "the network after one step; change train.steps or train.hparams.lr, or add images"
        )
    warnings += choice.model.checkpoint.warnings if choice.model.checkpoint else []
    if choice.model.checkpoint and choice.model.checkpoint.updates == 0:
        warnings.append(
            "untrained: the discriminator took every step before the selected checkpoint, so the "
            "classifier is as it began; raise train.steps"
        )
    return warnings
