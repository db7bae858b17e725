"""Find each image's minimum distance, in one environment."""

from typing import Any

import torch

from shiftproof.core.analysis.metrics import MetricValue, distance_metric
from shiftproof.core.attacks.min_distance import min_distances
from shiftproof.worker.pipeline.evaluators.base import Evaluator, Measurement, Outcomes, Task


class MinDistanceEvaluator(Evaluator):
    verb = "finding distances in"

    def run(self, task: Task) -> Measurement:
        split, norm = task.split, task.config.options["norm"]
        given = (task.network, split, split.labels, norm, task.seed, task.progress)
        found = min_distances(*given, task.checkpointer)
        # JSON has no infinity, and no two images are further apart than this.
        diameter = 1.0 if norm == "linf" else split[torch.tensor([0])].numel() ** 0.5
        distance = found.distance.clamp(max=diameter)
        details = {
            # The API draws curves from these, without opening the artifact.
            "radii": sorted(distance[distance > 0].tolist()),
            "diameter": diameter,
            "never_fooled": int(found.distance.isinf().sum()),
        }
        outcomes = {"min_distance": distance} | found.clean.outcomes
        return Measurement(outcomes, found.warnings, details)

    def metrics(self, outcomes: Outcomes, config: Any, details: Any) -> list[MetricValue]:
        return [distance_metric(outcomes, details["diameter"], details["never_fooled"])]
