"""A run's model: from the store if it was trained before, and otherwise trained now."""

import logging
import shutil
from dataclasses import asdict, dataclass
from functools import cached_property

import torch

from shiftproof.core.catalogue.recipes import TRAINING_VERSION, Recipe
from shiftproof.core.datasets.base import Dataset
from shiftproof.core.hashing import digest
from shiftproof.core.networks.classifier import Classifier
from shiftproof.core.progress import Progress
from shiftproof.core.training.loop import train, training_cost
from shiftproof.store.tables import models
from shiftproof.worker.job import Job

log = logging.getLogger(__name__)


def choose_device() -> torch.device:
    if torch.cuda.is_available():
        log.info("Using %s", torch.cuda.get_device_name())
        return torch.device("cuda")
    if shutil.which("nvidia-smi"):
        log.warning(
            "Using the CPU: torch %s can use no GPU here. Check the driver's version and "
            "CUDA_VISIBLE_DEVICES.",
            torch.__version__,
        )
    return torch.device("cpu")


@dataclass
class Model:
    id: str
    selected_step: int
    weights: bytes
    device: torch.device

    @cached_property
    def network(self) -> Classifier:
        """Built from the stored file, so that each figure describes exactly those weights."""
        return Classifier.from_bytes(self.weights).to(self.device)


class ModelSource:
    def __init__(self, job: Job, recipe: Recipe, dataset: Dataset) -> None:
        self._job = job
        self._recipe = recipe
        self._classes = dataset.contents.classes
        self._sources = [dataset.splits(name) for name in dataset.sources]
        fingerprints = [dataset.domain(name).fingerprint for name in dataset.sources]
        identity = digest([TRAINING_VERSION, asdict(recipe), self._classes, fingerprints])
        self._id, self._stored = job.recall(models, identity)

    def cost(self) -> float:
        return 0 if self._stored else training_cost(self._recipe, self._sources)

    def obtain(self, progress: Progress) -> Model:
        job, stored, device = self._job, self._stored, choose_device()
        if stored is None:
            job.begin("training")
            trained = train(self._recipe, self._sources, len(self._classes), device, progress)
            row = {
                "id": self._id,
                "recipe": asdict(self._recipe),
                "classes": self._classes,
                "selected_step": trained.selected.step,
                "curve": [asdict(checkpoint) for checkpoint in trained.curve],
            }
            stored = job.keep(models, row, trained.network.to_bytes())
        job.note(model_id=self._id, reused=self._stored is not None)
        return Model(self._id, stored.row["selected_step"], stored.content, device)
