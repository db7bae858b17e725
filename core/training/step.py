"""Build a training's network, and take its optimisation steps."""

import copy
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from math import ceil
from pkgutil import resolve_name

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer

from shiftproof.core.algorithms.base import Algorithm, Batch
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.catalogue.algorithms import ALGORITHMS
from shiftproof.core.catalogue.configs import (
    ADAM,
    AUTO,
    BFLOAT16,
    CONSTANT,
    FLOAT32,
    TUNED,
    TrainingConfig,
)
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.certification.noise import draw_or_none, make_noise
from shiftproof.core.hashing import derive_seed
from shiftproof.core.model_wrapper import seeded
from shiftproof.core.networks.classifier import Blueprint, Classifier
from shiftproof.core.speed import autotune
from shiftproof.core.speed.conv_fusion import fused_convolutions
from shiftproof.core.training import collapse
from shiftproof.core.training.batches import Steps
from shiftproof.core.training.optimisation import rate_share, set_rates
from shiftproof.core.training.splits import TrainingSplits

# bfloat16 rounds a bright pixel by up to 1/512, which would drown a finer attack.
_FINEST_IN_BFLOAT16 = 2 / 255
_COARSE = (
    "coarse_rounding: bfloat16 may have drowned this training's small perturbations, and left a "
    "weaker model. Leave train.precision out."
)
# The trials are to be a small part of the training.
_STEPS_PER_TRIAL_STEP = 20
# So few that float32 fits even where its whole step does not.
_PROBE_IMAGES = 8


class TrainingStep:
    def __init__(
        self,
        config: TrainingConfig,
        data: TrainingSplits,
        device: torch.device,
        start: Classifier | None = None,
    ) -> None:
        self._config = config
        self._device = device
        self._seed = derive_seed("draw", config.seed, config.draw) if config.draw else config.seed
        self.threat = (
            Threat(config.epsilon, config.norm)
            if config.epsilon is not None and config.norm
            else None
        )
        self.noise = (
            None if config.sigma is None else make_noise(str(config.smoothing), config.sigma)
        )
        self.steps = Steps(
            *(data.training, config.batch_size, config.steps, self._seed, config.augment),
            balanced=config.balanced,
            side=config.resolution if self._is_alike_when_smaller else None,
        )
        self.network = (start or initial_network(config, data.classes, self._seed)).to(device)
        if config.recipe == TUNED:
            self.network.freezes_statistics = config.head_first
        # For scoring averaged weights.
        self.twin = copy.deepcopy(self.network) if config.averaging else self.network
        halved = config.precision == BFLOAT16 or self._gains_from_bfloat16
        mode = autotune.ComputeMode(BFLOAT16 if halved else FLOAT32)
        self.runner = autotune.ModeRunner(self.network.featurizer, mode)

    @property
    def _is_alike_when_smaller(self) -> bool:
        """Whether to train on images that are averaged down already.

        The average of pixels that each move by ε moves by ε at most. No such rule holds for ℓ2.
        """
        config = self._config
        plain = self.noise is None and config.norm != "l2"
        built_in = config.algorithm in ALGORITHMS.built_in
        return plain and built_in and not ALGORITHMS[config.algorithm].perturbs_in_l2

    @property
    def _gains_from_bfloat16(self) -> bool:
        """Whether a tuned training is on a CPU that has instructions for it."""
        config = self._config
        allowed = (config.recipe, config.precision, self._device.type) == (TUNED, AUTO, "cpu")
        return allowed and not self._perturbs_finely and torch.cpu._is_avx512_bf16_supported()

    @contextmanager
    def tuned(self) -> Iterator[None]:
        """Make algorithms and take steps inside this. It leaves a network like any other."""
        shape = self.network.blueprint
        size = (2, shape.channels, shape.image_size, shape.image_size)
        with ExitStack() as stack:
            # Weight decay breeds denormal numbers, on which a CPU is slow.
            if self._config.recipe == TUNED and torch.set_flush_denormal(True):
                stack.callback(torch.set_flush_denormal, False)
            with seeded(0, self._device):
                probe = torch.rand(size, device=self._device)
                stack.enter_context(fused_convolutions(self.network, probe))
            # Not on a CPU, where a choice by the clock would cost the same bits from the same seed.
            long_enough = self._config.steps >= _STEPS_PER_TRIAL_STEP * autotune.TRIAL_STEPS
            if self._device.type == "cuda" and long_enough and self._config.precision != BFLOAT16:
                self.choose_mode(self.precisions())
                stack.callback(autotune.forget_compiled)
            yield

    def choose_mode(self, precisions: list[str]) -> None:
        featurizer, steps = self.network.featurizer, self._config.steps
        self.runner = autotune.fastest(
            featurizer, self._trial_steps, self._probe_loss, precisions, steps
        )

    def new_algorithm(self) -> Algorithm:
        kind: type[Algorithm] = resolve_name(ALGORITHMS[self._config.algorithm].implementation)
        with seeded(derive_seed("initial state", self._seed), self._device):
            given = self.network, self._hparams, self.threat, len(self.steps.sources)
            name = self._config.optimiser
            return kind(*given) if name == ADAM else kind(*given, name)

    @property
    def _hparams(self) -> dict[str, float]:
        config = self._config
        if config.recipe != TUNED:
            return config.hparams
        further = ("head_lr_factor", "attack_in_train_mode", "label_smoothing")
        return {name: getattr(config, name) for name in further} | {"n_fgsm": 1} | config.hparams

    def step(self, algorithm: Algorithm, number: int, images: Tensor, labels: Tensor) -> Tensor:
        """Take one step, and return its loss, which a GPU may still be computing."""
        if self._config.schedule != CONSTANT:
            optimisers = (each for each in vars(algorithm).values() if isinstance(each, Optimizer))
            set_rates(optimisers, rate_share(self._config.schedule, number, self._config.steps))
        with self.runner.engaged():
            return self._update(algorithm, number, images, labels)

    def _update(self, algorithm: Algorithm, number: int, images: Tensor, labels: Tensor) -> Tensor:
        self.network.train()
        with seeded(derive_seed("step", self._seed, number), self._device):
            return algorithm.update(self._batch(number, images, labels))

    def _batch(self, number: int, images: Tensor, labels: Tensor) -> Batch:
        noisy = draw_or_none(self.noise, images)
        return Batch(images, labels, noisy, len(self.steps.sources), number, self.noise)

    def collapse_gap(self, algorithm: Algorithm, number: int) -> float:
        """Compare the single step with PGD, on batches that no step has trained on."""
        count = ceil(collapse.IMAGES / (self._config.batch_size * len(self.steps.sources)))
        unused = range(self._config.steps, self._config.steps + count)
        examples = (self.steps.finished(at, self.steps[at], self._device) for at in unused)
        with self.runner.engaged(), seeded(derive_seed("guard", self._seed, number), self._device):
            return collapse.collapse_gap(algorithm, (self._batch(number, *e) for e in examples))

    def _probe_loss(self) -> Tensor:
        examples = self.steps.finished(0, self.steps[0], self._device)
        images, labels = (part[:_PROBE_IMAGES] for part in examples)
        logits = self.network.eval()(images)
        # Wrong labels, since a fitted head's loss on the right ones is next to nothing.
        return cross_entropy(logits, (labels + 1) % logits.shape[1])

    def _trial_steps(self) -> Generator[Tensor, None, None]:
        weights, algorithm = copy.deepcopy(self.network.state_dict()), self.new_algorithm()
        images, labels = self.steps.finished(0, self.steps[0], self._device)
        try:
            # Where there is a discriminator, these are the classifier's turn and one of its own.
            turn = int(self._config.hparams.get("d_steps_per_g_step", 1))
            for number in (turn - 1, turn) * (autotune.TRIAL_STEPS // 2):
                yield self._update(algorithm, number, images, labels)
        finally:
            self.network.load_state_dict(weights)
            self.network.zero_grad()

    def precisions(self) -> list[str]:
        if self._config.precision == FLOAT32:
            return []
        offered = autotune.precisions(self._device)
        return [each for each in offered if each != BFLOAT16 or not self._perturbs_finely]

    def warnings(self) -> list[str]:
        return [_COARSE] * (self._config.precision == BFLOAT16 and self._perturbs_finely)

    @property
    def _perturbs_finely(self) -> bool:
        entry, threat = ALGORITHMS[self._config.algorithm], self.threat
        if entry.adversarial and threat:
            return threat.norm != "linf" or threat.epsilon < _FINEST_IN_BFLOAT16
        return entry.perturbs_in_l2


def initial_network(config: TrainingConfig, classes: int, seed: int) -> Classifier:
    blueprint = Blueprint(
        config.backbone,
        DATASETS[config.dataset].channels,
        config.image_size,
        classes,
        config.weights,
        config.hparams["dropout"],
        resolution=config.resolution,
        stages=config.stages,
    )
    with seeded(derive_seed("initial weights", seed), torch.device("cpu")):
        return Classifier(blueprint)
