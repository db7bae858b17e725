"""A claimed run from start to end."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from shiftproof.core.catalogue import plugins
from shiftproof.core.catalogue.configs import (
    DistanceSettings,
    RunSettings,
    StoredModelRef,
    TrainingConfig,
)
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.distances import is_model_id
from shiftproof.core.catalogue.layout import scan
from shiftproof.core.datasets.base import Dataset, open_dataset
from shiftproof.core.datasets.eval_splits import for_trained_model
from shiftproof.core.errors import InputError, ShiftproofError
from shiftproof.core.progress import Progress, divide
from shiftproof.store.datasets import queries as datasets
from shiftproof.store.queue import runs, sweeps
from shiftproof.worker.context.devices import describe_device
from shiftproof.worker.context.retry import with_retry
from shiftproof.worker.context.run_context import RequeueError, RunContext
from shiftproof.worker.pipeline.dataset_cache import root_of
from shiftproof.worker.pipeline.evaluators import feature_networks
from shiftproof.worker.pipeline.evaluators.distance_rows import Row, defined_rows, measured_rows
from shiftproof.worker.pipeline.evaluators.distances import DistanceEvaluator
from shiftproof.worker.pipeline.evaluators.model_evaluator import ModelEvaluator, measuring_cost
from shiftproof.worker.pipeline.rows import result_rows
from shiftproof.worker.pipeline.selection import Choice, ModelSelector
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
    trainer = Trainer(job, _read(job, recipe))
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
    job.succeed([])


def _measure(job: RunContext, run: RunSettings) -> Iterator[Row]:
    if isinstance(run.measure, DistanceSettings):
        return _measure_distances(job, run, run.measure)
    return _measure_given(job, run, run.given) if run.given else _choose_and_measure(job, run)


def _choose_and_measure(job: RunContext, run: RunSettings) -> Iterator[Row]:
    dataset = _read(job, run.model)
    scoring = for_trained_model(dataset, run.model.protocol, run.sample_size)
    scored = scoring.samples
    chooser = ModelSelector(job, run, Trainer(job, dataset))
    image_cost = measuring_cost(run, len(dataset.contents.classes))
    training, measuring = divide(job.advance, [chooser.cost(), sum(map(len, scored)) * image_cost])
    choice = chooser.choose(training)
    examiner = ModelEvaluator(job, run, choice.model, dataset)
    return result_rows(run, dataset, choice, scoring, examiner.measure_all(scored, measuring))


def _measure_given(job: RunContext, run: RunSettings, given: StoredModelRef) -> Iterator[Row]:
    # Here, since torchvision is slow to import and a run on digits needs none of it.
    from shiftproof.core.datasets.preprocessing import open_unframed
    from shiftproof.worker.pipeline.stored_model import given_model

    dataset = _read(job, run.model, open_unframed if given.uploaded else open_dataset)
    model, scoring, warnings = given_model(job, run, given, dataset)
    examiner = ModelEvaluator(job, run, model, dataset)
    evaluations = examiner.measure_all(scoring.samples, job.advance)
    return result_rows(run, dataset, Choice(model, {}, []), scoring, evaluations, warnings)


def _measure_distances(job: RunContext, run: RunSettings, asked: DistanceSettings) -> Iterator[Row]:
    job.note(reused=not run.trains)
    if asked.features is None:
        return defined_rows(run, asked)
    progress: Progress = job.advance
    if run.trains:
        dataset = _read(job, run.model)
        chooser = ModelSelector(job, run, Trainer(job, dataset))
        images = sum(min(run.max_examples or n, n) for n in dataset.contents.domains.values())
        training, progress = divide(progress, [chooser.cost(), images])
        model = chooser.choose(training).model
        yardstick = feature_networks.trained(
            model, run.model.dataset, len(dataset.contents.classes)
        )
    else:
        job.begin("loading the feature network")
        if is_model_id(asked.features):
            yardstick = feature_networks.stored(
                job, asked.features, run.model.dataset, asked.metric
            )
            job.note(model_id=yardstick.model_id)
        else:
            yardstick = feature_networks.pretrained(job, run.model)
        dataset = _read(job, replace(run.model, image_size=yardstick.recipe.image_size))
    found = DistanceEvaluator(job, run, asked, dataset, yardstick).measure(progress)
    return measured_rows(run, asked, dataset, yardstick, found)


def _read(
    job: RunContext, recipe: TrainingConfig, opening: Callable[..., Dataset] = open_dataset
) -> Dataset:
    job.provenance.facts["device"] = describe_device()
    job.begin("reading the data")
    dataset = opening(
        recipe.dataset,
        recipe.held_out,
        root=root_of(job, recipe.dataset),
        cache=job.settings.cache,
        seed=recipe.seed,
        image_size=recipe.image_size,
    )
    if dataset.entry.registered:
        row = with_retry(lambda: datasets.present(job.database, recipe.dataset))
        warnings = (*dataset.contents.warnings, *datasets.unread_columns(row))
        dataset.contents = replace(dataset.contents, warnings=warnings)
    # Indexed now, so that a fault in it shows before hours of training.
    dataset.domain(recipe.held_out)
    job.provenance.facts["data_fingerprint"] = dataset.fingerprint()
    return dataset


def _require_held(job: RunContext, name: str) -> None:
    """A host that has lost its disk would otherwise fail every run in the queue."""
    if DATASETS[name].registered:  # every host gets it from the same store
        return
    try:
        scan(DATASETS[name], job.settings.data)
    except InputError as error:
        raise RequeueError(f"its worker no longer has the data: {error}") from error
