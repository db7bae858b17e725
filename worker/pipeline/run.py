"""A claimed run from start to end."""

from collections.abc import Iterator
from pkgutil import resolve_name

from shiftproof.core.catalogue import plugins
from shiftproof.core.catalogue.configs import (
    RunSettings,
    StoredModelRef,
    TrainingConfig,
)
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.layout import scan
from shiftproof.core.datasets.base import open_dataset
from shiftproof.core.errors import InputError, ShiftproofError
from shiftproof.core.progress import divide
from shiftproof.spec.kinds.registry import kind_of
from shiftproof.store.queue import runs, sweeps
from shiftproof.worker.context.retry import with_retry
from shiftproof.worker.context.run_context import RequeueError, RunContext
from shiftproof.worker.pipeline.dataset_cache import read_dataset
from shiftproof.worker.pipeline.evaluators.distance_rows import Row
from shiftproof.worker.pipeline.evaluators.model_evaluator import ModelEvaluator, evaluator_of
from shiftproof.worker.pipeline.example_names import keep_names
from shiftproof.worker.pipeline.lineage import unseen_splits
from shiftproof.worker.pipeline.rows import result_rows
from shiftproof.worker.pipeline.selection import Choice, ModelSelector, discard_beaten_draws
from shiftproof.worker.pipeline.start_model import start_lineage
from shiftproof.worker.pipeline.training import Trainer


def perform(job: RunContext) -> None:
    experiment_id, work = with_retry(lambda: runs.assignment(job.database, job.claim))
    plugins.require_unchanged(vars(work if isinstance(work, TrainingConfig) else work.model))
    try:
        if isinstance(work, TrainingConfig):
            _train_child(job, work)
        else:
            origin = {"experiment_id": experiment_id, "run_id": job.claim.run_id}
            job.succeed([origin | row for row in _measure(job, work)])
    except (InputError, OSError):
        _require_held(job, (work if isinstance(work, TrainingConfig) else work.model).dataset)
        raise


def _train_child(job: RunContext, recipe: TrainingConfig) -> None:
    trainer = Trainer(job, read_dataset(job, recipe))
    if trainer.known(recipe):  # then its siblings may well be, too
        siblings = with_retry(lambda: sweeps.children(job.database, job.claim))
        found = {
            sibling.id: outcome.columns
            for sibling in siblings
            if not sibling.attempt and (outcome := trainer.known(sibling.recipe))
        }
        with_retry(lambda: sweeps.settle(job.database, job.claim, found))

    own = trainer.outcome(recipe, job.advance)
    job.note(model_id=own.model_id, curve_id=own.curve_id, reused=not trainer.trained_any)
    if own.error:
        raise ShiftproofError(own.error)
    discard_beaten_draws(job)
    job.succeed([])


def _measure(job: RunContext, run: RunSettings) -> Iterator[Row]:
    if (kind := kind_of(run.measure)).scope == "dataset":
        rows: Iterator[Row] = resolve_name(kind.implementation)(job, run, run.measure)
        return rows
    return _measure_given(job, run, run.given) if run.given else _choose_and_measure(job, run)


def _choose_and_measure(job: RunContext, run: RunSettings) -> Iterator[Row]:
    evaluator, dataset = evaluator_of(run), read_dataset(job, run.model)
    scoring = unseen_splits(job, run, dataset, start_lineage(job, run.model))
    scored = scoring.samples
    selector = ModelSelector(job, run, Trainer(job, dataset))
    image_cost = kind_of(run.measure).cost(run)
    training, measuring = divide(job.advance, [selector.cost(), sum(map(len, scored)) * image_cost])
    choice = selector.choose(training)
    measurer = ModelEvaluator(job, run, choice.model, dataset, evaluator)
    evaluations = measurer.measure_all(scored, measuring)
    names = keep_names(job, choice.model, dataset, scored)
    return result_rows(run, dataset, choice, scoring, evaluations, names)


def _measure_given(job: RunContext, run: RunSettings, given: StoredModelRef) -> Iterator[Row]:
    # Here, since torchvision is slow to import and a run on digits needs none of it.
    from shiftproof.core.datasets.preprocessing import open_for_upload
    from shiftproof.worker.pipeline.stored_model import load_stored_model

    dataset = read_dataset(job, run.model, open_for_upload if given.uploaded else open_dataset)
    model, scoring, warnings, outputs = load_stored_model(job, run, given, dataset)
    measurer = ModelEvaluator(job, run, model, dataset, evaluator_of(run))
    evaluations = measurer.measure_all(scoring.samples, job.advance)
    names = keep_names(job, model, dataset, scoring.samples, outputs)
    return result_rows(run, dataset, Choice(model, {}, []), scoring, evaluations, names, warnings)


def _require_held(job: RunContext, name: str) -> None:
    """Requeue the run if this host lacks its dataset, or it would fail the whole queue."""
    if DATASETS[name].registered:  # every host gets it from the same store
        return
    try:
        scan(DATASETS[name], job.settings.data)
    except InputError as error:
        raise RequeueError(f"its worker no longer has the data: {error}") from error
