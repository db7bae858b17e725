"""Refuse a model whose answer for an image depends on its batch, or on earlier calls.

No figure is right for such a model, since an attack or a vote makes batches and calls of its own.
Both are found by behaviour, on a few images.
"""

import torch
from torch import Tensor

from shiftproof.core.adapter.module import Adapter
from shiftproof.core.adapter.state import ModelState
from shiftproof.core.errors import InputError
from shiftproof.core.model_wrapper import generator_states, seeded_everywhere

# A difference is rounding up to this share of the spread between images' logits, plus this share
# of the logits' size.
_SPREAD_SHARE, _SIZE_SHARE = 1e-3, 1e-5
# A quantised model rounds more coarsely. That shows when each pixel moves by a quarter of an 8-bit
# level, and a difference up to this many times what shows is rounding too.
_NUDGE, _NUDGE_FACTOR = 1e-3, 10
# A model with a generator of its own differs by chance, but not in each of this many tries.
_TRIES = 5
# After another batch, a random model's mean answer moves by far less than this many deviations.
_ROUNDS, _DEVIATIONS = 12, 3
# The large batch is this many times the small one.
_MOST_COPIES = 8


class BehaviourChecks:
    """Checks of a model's state and batch dependence, on a small batch and variations of it."""

    def __init__(self, adapter: Adapter, state: ModelState, images: Tensor, size: int) -> None:
        self._adapter, self._state = adapter, state
        places = torch.linspace(0, len(images) - 1, max(1, size // 2)).long()
        chosen = images[places].float().cpu()
        # Interleaved, so that both kinds meet even where the model takes two images at a time.
        self._batch = torch.stack([chosen, 0.25 * chosen], dim=1).flatten(0, 1)[:size]
        self._other = 1 - self._batch
        self._random = False
        self._first = self._logits(self._batch)

    def answers_as_before(self) -> bool:
        return _close(self._logits(self._batch), self._first)

    def check_state(self) -> bool:
        """Refuse a model that earlier calls change. Returns whether a seed fixes its answers."""
        if self._state.changed_tensors():  # the first call alone may count, as in ActNorm
            self._reset()
        self._logits(self._other)
        if self.answers_as_before():
            return True
        self._refuse_if_stateful()
        return False

    def check_state_again(self) -> None:
        """After a run, refuse a model that has changed too slowly for the first check to see."""
        if not self.answers_as_before():
            self._refuse_if_stateful()

    def check_batch(self, sigma: float, chunk_size: int) -> None:
        """Refuse a model whose answers depend on the batch.

        The run will show it up to `chunk_size` images at a time, with noise of this `sigma`.
        """
        batch, everyone = self._batch, torch.arange(len(self._batch))
        noise = torch.randn(batch.shape, generator=torch.Generator().manual_seed(0))
        # The images among brighter ones, and the dimmed copies among darker ones.
        for kept, others in ((0, self._other + sigma * noise), (1, 0.1 * batch)):
            rows, mixed = everyone[kept::2], others.clone()
            mixed[rows] = batch[rows]
            self._compare(mixed, rows, rows)
        # A random model's draws for an image follow from its place and from the batch's size.
        if not self._random:
            self._compare(batch[-1:], torch.tensor([0]), everyone[-1:])
            # Some models take a batch's statistics only where it is large.
            copies = max(1, min(_MOST_COPIES, chunk_size // len(batch)))
            self._compare(torch.cat([batch] * copies), everyone, everyone)

    def _compare(self, batch: Tensor, rows: Tensor, first_rows: Tensor) -> None:
        """Refuse unless `rows` of `batch` get the answers of `first_rows` of the first batch."""

        def gaps(first: Tensor) -> Tensor:
            return _gaps(self._logits(batch)[rows], first[first_rows])

        rounding = _rounding(self._first)
        if (gaps(self._first) <= rounding).all():
            return
        coarse = max(self._roughness(batch, rows), self._roughness(self._batch, first_rows))
        limit = rounding + _NUDGE_FACTOR * coarse
        tries = torch.stack([gaps(self._logits(self._batch)) for _ in range(_TRIES)])
        always = tries.amin(dim=0).max()
        if always > limit or (always > rounding and self._changes_smoothly(batch, rows)):
            raise InputError(
                "An image's answer depends on the rest of its batch, so no figure would be right. "
                "Make the model treat each image alone: give BatchNorm running statistics and let "
                "eval() reach it, call eval() before tracing or exporting, and take no mean, "
                "maximum or attention across the batch."
            )

    def _changes_smoothly(self, batch: Tensor, rows: Tensor) -> bool:
        """Return whether the answers move evenly on the way to `batch`, as rounding never does."""
        if batch.shape != self._batch.shape:
            return False
        way = [self._logits(self._batch.lerp(batch, step / 4))[rows] for step in range(5)]
        bend = torch.stack(way).diff(n=2, dim=0).abs().max()
        return bool(4 * bend < (way[-1] - way[0]).abs().max())

    def _roughness(self, batch: Tensor, rows: Tensor) -> float:
        """Return the largest second difference of the logits. It is near 0 for a smooth model."""
        signs = torch.randn(batch.shape, generator=torch.Generator().manual_seed(0)).sign()
        start = batch + 2 * _NUDGE * (0.5 - batch).sign()  # away from 0 and 1
        low, middle, high = (self._logits(start + step * _NUDGE * signs) for step in (-1, 0, 1))
        return float((low + high - 2 * middle)[rows].abs().nan_to_num(0, 0).max())

    def _refuse_if_stateful(self) -> None:
        tensors, attributes = self._state.changed_tensors(), self._state.changed_attributes()
        self._reset()
        by_mode = self._state.changed_tensors() + self._state.changed_attributes()
        names = [name for name in tensors if name not in by_mode]
        if not names and (names := [name for name in attributes if name not in by_mode]):
            # An attribute may be a mere record. It is state if putting it back repeats the answer.
            fresh = self._logits(self._batch)
            self._reset()
            names = names if _close(self._logits(self._batch), fresh) else []
        if names or self._follows_last_batch():
            where = f" (in {', '.join(names[:3])})" if names else ""
            raise InputError(
                f"The model changes as it runs{where}: it adapts or keeps state between calls, so "
                "an answer depends on earlier images and no figure would be right. Reset the state "
                "at the start of forward, or stop the updates in eval mode."
            )

    def _follows_last_batch(self) -> bool:
        """Tell state that cannot be seen, as in a list or a script, from random draws."""
        rounds = []
        for _ in range(_ROUNDS):
            self._logits(self._other)
            rounds.append(torch.stack([self._logits(self._batch) for _ in range(2)]))
        answers = torch.stack(rounds).nan_to_num(0, 0, 0)
        after_other, after_itself = answers.mean(dim=0)
        deviation = answers.var(dim=0).mean(dim=0).sum().sqrt()
        moved = (after_other - after_itself).norm() > _DEVIATIONS * deviation
        return bool(moved) and not _close(after_other, after_itself)

    def _reset(self) -> None:
        self._state.restore(attributes=True)
        self._state.prepare()

    @torch.no_grad()
    def _logits(self, batch: Tensor) -> Tensor:
        """Run the model with the same draws as every other time."""
        with seeded_everywhere(0, self._adapter.device):
            before = generator_states(self._adapter.device)
            logits = self._adapter.logits(batch).double()
            self._random |= generator_states(self._adapter.device) != before
        return logits


def _gaps(first: Tensor, second: Tensor) -> Tensor:
    """Return each image's largest difference. NaN equals NaN, and is far from any number."""
    same = (first == second) | (first.isnan() & second.isnan())
    return (first - second).abs().nan_to_num(torch.inf).masked_fill(same, 0).amax(dim=1)


def _rounding(logits: Tensor) -> float:
    finite = logits.nan_to_num(0, 0, 0)
    spread = (finite - finite.mean(dim=0)).abs().max()
    return float(_SPREAD_SHARE * spread + _SIZE_SHARE * finite.abs().max())


def _close(first: Tensor, second: Tensor) -> bool:
    return bool((_gaps(first, second) <= _rounding(second)).all())
