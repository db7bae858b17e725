"""One run's settings, checked and with nothing left to a default."""

from collections.abc import Iterable
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any

from shiftproof.core.catalogue import plugins
from shiftproof.core.catalogue.attacks import Norm
from shiftproof.core.catalogue.smoothings import FIXED
from shiftproof.core.hashing import digest

# Part of every stored identity. Raise one when a change to the code alters the weights or the
# figures that the same settings give, so that older work is not reused in place of new.
TRAINING_VERSION = 2
MEASURING_VERSION = 2
DISTANCE_VERSION = 1
# The same for the attack `fast` alone.
FAST_VERSION = 2

# What to train in. The first is whichever is fastest on a GPU, and float32 on a CPU.
AUTO, FLOAT32, BFLOAT16 = PRECISIONS = ("auto", "float32", "bfloat16")
# Of a source's held-back images, `separate` selects on one half and scores the other.
# `published` uses all of them for both.
SEPARATE, PUBLISHED = PROTOCOLS = ("separate", "published")
# Together, in this order, they are DomainBed's augmentation.
AUGMENTATIONS = ("crop", "flip", "brightness", "contrast", "saturation", "hue", "greyscale")
# A small shift and zoom.
SHIFT = "shift"
NEEDING_COLOUR = ("contrast", "saturation", "hue", "greyscale")
TUNED = "tuned"
RECIPES = (PUBLISHED, TUNED)
ADAM, ADAMW, SGD = OPTIMISERS = ("adam", "adamw", "sgd")
CONSTANT, LINEAR_DECAY, COSINE = SCHEDULES = ("constant", "linear", "cosine")


@dataclass(frozen=True)
class TrainingConfig:
    """All that determines a training, but for the images."""

    dataset: str
    held_out: str
    algorithm: str
    backbone: str
    weights: str | None
    seed: int
    steps: int
    batch_size: int
    image_size: int
    checkpoint_every: int
    hparams: dict[str, int | float]
    selection: str
    selection_metric: str
    # None where neither training nor selection attacks: such a model serves every ε.
    epsilon: float | None
    norm: Norm | None
    sigma: float | None
    smoothing: str | None
    # Each draw of a search has first weights and batches of its own.
    draw: int = 0
    # For a fold of `leave_one_out`: the source that it does not train on.
    left_out: str | None = None
    # The most examples of each domain on which a checkpoint is scored.
    validation_examples: int | None = None
    precision: str = AUTO
    protocol: str = PUBLISHED
    # None for the dataset's published augmentation.
    augment: tuple[str, ...] | None = None
    recipe: str = PUBLISHED
    optimiser: str = ADAM
    schedule: str = CONSTANT
    # The decay of a moving average of the weights, which is then the model. 0 for none.
    averaging: float = 0.0
    # Each class is drawn equally often, and counts equally in validation.
    balanced: bool = False
    # The head is fitted to the frozen features first, and BatchNorm's statistics stay frozen.
    head_first: bool = False
    # How many times faster than the rest a new head learns.
    head_lr_factor: float = 1.0
    # A single attack step meets BatchNorm as the update does.
    attack_in_train_mode: bool = False
    # Of the adversarial algorithms' cross-entropy.
    label_smoothing: float = 0.0
    # The side to which the network averages its images down, and how many of a ResNet's stages
    # it keeps. None for the whole of either.
    resolution: int | None = None
    stages: int | None = None
    # The id of the model whose weights it starts from.
    init: str | None = None
    # None for every domain but the held-out one.
    sources: tuple[str, ...] | None = None

    @classmethod
    def reading(
        cls, dataset: str, held_out: str, seed: int, image_size: int, backbone: str
    ) -> "TrainingConfig":
        """Return a config that trains nothing, and says only which images to read and how."""
        return cls(
            dataset=dataset,
            held_out=held_out,
            algorithm="",
            backbone=backbone,
            weights=None,
            seed=seed,
            steps=0,
            batch_size=0,
            image_size=image_size,
            checkpoint_every=0,
            hparams={},
            selection="",
            selection_metric="",
            epsilon=None,
            norm=None,
            sigma=None,
            smoothing=None,
        )

    @property
    def row_protocol(self) -> str:
        """The protocol as rows give it: empty where no model is selected here."""
        return self.protocol if self.selection else ""

    @property
    def serves_any_target(self) -> bool:
        """Whether it gives the same model whichever other domain is held out."""
        return bool(self.sources) and self.left_out is None and self.selection != "oracle"

    @property
    def gradients(self) -> float:
        """How many gradients a step takes of each image, on average, with its attack's."""
        attack = self.hparams.get("attack_steps", 0)
        return 2 + attack / every if (every := self.hparams.get("guard_every")) else 1 + attack

    def sources_among(self, domains: Iterable[str]) -> list[str]:
        return list(self.sources or (name for name in domains if name != self.held_out))

    def identifying(self) -> dict[str, Any]:
        """Return the fields to hash. Defaults are left out, so a new field changes no identity."""
        values = dict(vars(self))
        if self.left_out is not None and not self.sources:
            # Holding out A and leaving out B is the same training as the reverse.
            values["held_out"], values["left_out"] = sorted((self.held_out, self.left_out))
        elif self.serves_any_target:
            values["held_out"] = None
        for name, default in _RECIPE_DEFAULTS.items():
            if values[name] == default:
                del values[name]
        if plugged := plugins.fingerprints(values):  # so that changed code trains anew
            values["plugins"] = plugged
        return values


_RECIPE_DEFAULTS = {
    each.name: each.default for each in fields(TrainingConfig) if each.default is not MISSING
}


@dataclass(frozen=True)
class AttackSettings:
    attacks: tuple[str, ...]
    epsilon: float
    norm: Norm
    # Further radii. In one of a run's steps, the smaller ones that come before it.
    epsilons: tuple[float, ...] = ()

    @property
    def radii(self) -> tuple[float, ...]:
        return tuple(sorted({self.epsilon, *self.epsilons}))

    def identifying(self) -> dict[str, Any]:
        return vars(self) | ({"fast": FAST_VERSION} if "fast" in self.attacks else {})


@dataclass(frozen=True)
class CertificateSettings:
    sigma: float
    smoothing: str
    samples: int
    alpha: float
    radii: tuple[float, ...]
    method: str
    # Whether the smoothed classifier is attacked too. Of a run's steps, only the second is.
    attack: bool = False

    def identifying(self) -> dict[str, Any]:
        """Return the fields to hash. `fixed` gives each image's radius, so `radii` is not one."""
        if self.attack:
            return dict(vars(self))
        values = {name: value for name, value in vars(self).items() if name != "attack"}
        return values | ({"radii": None} if self.method == FIXED else {})

    def family(self, model: TrainingConfig) -> str:
        """Return a key that the certified runs share if they differ only in σ."""
        # A model that is certified as it is may have been trained with another noise.
        twin = replace(model, sigma=None, smoothing=self.smoothing)
        return digest(twin.identifying() | {"held_out": model.held_out})

    def settles(self, radius: float) -> bool:
        """Return whether sampling goes on until the answer at this radius is known."""
        return self.method == FIXED or radius in self.radii


@dataclass(frozen=True)
class DistanceSettings:
    metric: str
    # None for `d_avg`. Under `trained` the run's recipe makes the network, and otherwise only says
    # which images to read.
    features: str | None
    # Each in turn is compared with all the other domains.
    targets: tuple[str, ...]
    # The discrepancy's attack.
    epsilon: float | None = None
    norm: Norm | None = None

    def identifying(self) -> dict[str, Any]:
        """Return the fields to hash. On one network, `fid` and `rfid` are the same work."""
        return {"features": self.features, "epsilon": self.epsilon, "norm": self.norm}


@dataclass(frozen=True)
class OptionSettings:
    """The settings of any further kind of evaluation: its name, and its section of the spec."""

    kind: str
    options: dict[str, Any] = field(hash=False)

    def identifying(self) -> dict[str, Any]:
        return vars(self) | {"plugins": plugins.fingerprints({"evaluation": self.kind})}


EvaluationConfig = AttackSettings | CertificateSettings | DistanceSettings | OptionSettings


@dataclass(frozen=True)
class StoredModelRef:
    """A stored model that a spec names, to be measured as it is."""

    id: str
    # Only an uploaded model has one. Its run's recipe then says only which images to read.
    name: str | None
    # The domains that are scored beside the recipe's held-out one.
    sources: tuple[str, ...]

    @property
    def uploaded(self) -> bool:
        return self.name is not None


@dataclass(frozen=True)
class RunSettings:
    """A model, and the one evaluation that is made of it in each environment."""

    # In a search, the recipe of draw 0.
    model: TrainingConfig
    measure: EvaluationConfig
    max_examples: int | None
    draws: int = 1
    # What the other draws sample: hyperparameters, and perhaps `batch_size`.
    searched: tuple[str, ...] = ()
    given: StoredModelRef | None = None
    halving: bool = False
    # Where it is not `max_examples`.
    max_source_examples: int | None = None

    def sample_size(self, domain: str) -> int | None:
        own = None if domain == self.model.held_out else self.max_source_examples
        return own or self.max_examples

    @property
    def shortcuts(self) -> dict[str, Any]:
        """Return the shortcuts in use. Rows that differ in one are never averaged."""
        asked = {"halving": self.halving, "max_source_examples": self.max_source_examples}
        return {name: value for name, value in asked.items() if value}

    @property
    def trains(self) -> bool:
        return bool(self.model.algorithm) and self.given is None
