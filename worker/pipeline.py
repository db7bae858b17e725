"""One run from start to end: get its model, measure it in each environment, store the rows."""

from shiftproof.core.datasets.base import open_dataset
from shiftproof.core.progress import divide
from shiftproof.store import runs
from shiftproof.worker.job import Job, patiently
from shiftproof.worker.measuring import measure, measuring_cost
from shiftproof.worker.models import ModelSource
from shiftproof.worker.rows import result_rows


def perform(job: Job) -> None:
    experiment_id, run = patiently(lambda: runs.assignment(job.database, job.claim))
    recipe = run.model

    job.begin("reading the data")
    dataset = open_dataset(
        recipe.dataset,
        recipe.held_out,
        root=job.settings.data,
        cache=job.settings.cache,
        seed=recipe.seed,
        image_size=recipe.image_size,
    )
    # The held-out domain is indexed now, so that a fault in it shows before hours of training.
    scored = [
        dataset.scored(name).sample(run.max_examples)
        for name in (recipe.held_out, *dataset.sources)
    ]
    source = ModelSource(job, recipe, dataset)
    image_cost = measuring_cost(run, len(dataset.contents.classes))
    training, *measuring = divide(
        job.advance, [source.cost(), *(len(split) * image_cost for split in scored)]
    )

    model = source.obtain(training)
    evaluations = [
        measure(job, run, model, split, progress)
        for split, progress in zip(scored, measuring, strict=True)
    ]

    origin = {"experiment_id": experiment_id, "run_id": job.claim.run_id}
    rows = [origin | row for row in result_rows(run, dataset, model, evaluations)]
    patiently(lambda: runs.succeed(job.database, job.claim, rows))
