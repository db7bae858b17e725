"""A penalty whose weight jumps after a warm-up."""

from shiftproof.core.algorithms.base import Algorithm, Batch


class Annealed(Algorithm):
    def penalty_weight(self, batch: Batch, name: str) -> float:
        warm_up = self.hparams[f"{name}_penalty_anneal_iters"]
        if batch.step == warm_up:  # Adam's averages would not fit the gradient's new scale
            self.optimiser = self.new_optimiser()
        return 1.0 if batch.step < warm_up else self.hparams[f"{name}_lambda"]
