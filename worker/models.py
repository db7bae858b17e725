"""A run's model: from the store if it was trained before, and otherwise trained now."""

from dataclasses import asdict, dataclass
from functools import cached_property

from shiftproof.core.catalogue.recipes import TRAINING_VERSION, Recipe
from shiftproof.core.datasets.base import Dataset
from shiftproof.core.errors import ShiftproofError
from shiftproof.core.hashing import digest
from shiftproof.core.networks.classifier import Classifier
from shiftproof.core.progress import Progress
from shiftproof.core.subject import best_device
from shiftproof.core.training.loop import train, training_cost
from shiftproof.store.artifacts import Artifacts
from shiftproof.store.tables import models
from shiftproof.worker.job import Job


@dataclass
class Model:
    id: str
    selected_step: int
    artifact: str
    artifacts: Artifacts

    @cached_property
    def network(self) -> Classifier:
        """Always read back from the store, so that each figure describes the stored weights."""
        content = self.artifacts.get(self.artifact)
        if content is None:
            raise ShiftproofError(
                f"The weights {self.artifact} are missing or damaged. Check that every worker has "
                "the same SHIFTPROOF_ARTIFACTS_URL, or restore the file from a backup."
            )
        return Classifier.from_bytes(content).to(best_device())


class ModelSource:
    def __init__(self, job: Job, recipe: Recipe, dataset: Dataset) -> None:
        self._job = job
        self._recipe = recipe
        self._classes = dataset.contents.classes
        names = dataset.sources(recipe.held_out)
        self._sources = [dataset.splits(name) for name in names]
        fingerprints = [dataset.domain(name).fingerprint for name in names]
        self._id = digest([TRAINING_VERSION, asdict(recipe), self._classes, fingerprints])
        self._stored = job.find(models, self._id)

    def cost(self) -> float:
        return 0 if self._stored else training_cost(self._recipe, self._sources)

    def obtain(self, progress: Progress) -> Model:
        job, row = self._job, self._stored
        if row is None:
            job.begin("training")
            trained = train(
                self._recipe, self._sources, len(self._classes), best_device(), progress
            )
            new = {
                "id": self._id,
                "recipe": asdict(self._recipe),
                "classes": self._classes,
                "selected_step": trained.selected.step,
                "curve": [asdict(checkpoint) for checkpoint in trained.curve],
                "artifact": job.artifacts.put(f"models/{self._id}", trained.network.to_bytes()),
            }
            row = job.keep(models, new)
        job.note(model_id=self._id, reused=self._stored is not None)
        return Model(self._id, row["selected_step"], row["artifact"], job.artifacts)
