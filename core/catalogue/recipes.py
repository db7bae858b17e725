"""One run's settings, checked and with nothing left to a default."""

from dataclasses import dataclass

# Part of every stored identity. Raise one when a change to the code alters the weights or the
# figures that the same settings give, so that older work is not reused in place of new.
TRAINING_VERSION = 1
MEASURING_VERSION = 1


@dataclass(frozen=True)
class Recipe:
    """All that determines a trained model, but for the source domains' images."""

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
    norm: str | None
    sigma: float | None
    smoothing: str | None


@dataclass(frozen=True)
class AttackSettings:
    attacks: tuple[str, ...]
    epsilon: float
    norm: str


@dataclass(frozen=True)
class CertificateSettings:
    sigma: float
    smoothing: str
    samples: int
    alpha: float
    radii: tuple[float, ...]
    method: str


@dataclass(frozen=True)
class RunSettings:
    """A model, and the one question asked of it in each environment."""

    model: Recipe
    measure: AttackSettings | CertificateSettings
    max_examples: int | None
