"""The training algorithms and their hyperparameters."""

from dataclasses import dataclass

from shiftproof.core.catalogue import numbers
from shiftproof.core.catalogue.names import Registry


@dataclass(frozen=True)
class Hyperparameter:
    name: str
    description: str
    low: float
    high: float
    default: float
    # Where the digit datasets have another default than the photographs.
    digits_default: float | None = None
    whole: bool = False

    def default_for(self, digits: bool) -> float:
        special = digits and self.digits_default is not None
        return self.check(self.digits_default if special else self.default)

    def check(self, value: object) -> float:
        if self.whole:
            return numbers.whole_between(value, int(self.low), int(self.high))
        return numbers.real_between(value, self.low, self.high)


@dataclass(frozen=True)
class AlgorithmEntry:
    name: str
    description: str
    # A subclass of `Algorithm`.
    implementation: str
    hyperparameters: tuple[Hyperparameter, ...]
    steps: int = 5001
    # It trains at the spec's ε, and its checkpoint is chosen on robust accuracy by default.
    adversarial: bool = False


_COMMON = (
    Hyperparameter("lr", "Adam's learning rate", 1e-12, 100, default=5e-5, digits_default=1e-3),
    Hyperparameter("weight_decay", "Coupled weight decay, on every parameter", 0, 1, default=0),
    Hyperparameter("dropout", "Dropout on the features", 0, 0.99, default=0),
)
_TRAINING_ATTACK = (
    Hyperparameter("attack_steps", "PGD steps for each batch", 1, 1000, default=10, whole=True),
    Hyperparameter("attack_step_size", "PGD step, as a share of ε", 1e-3, 2, default=0.25),
)

ALGORITHMS = Registry(
    "algorithm",
    AlgorithmEntry(
        "erm",
        "Empirical risk minimisation: cross-entropy on the pooled source domains",
        "shiftproof.core.algorithms.erm:EmpiricalRisk",
        _COMMON,
    ),
    AlgorithmEntry(
        "at",
        "Adversarial training: cross-entropy on PGD examples, with no clean term",
        "shiftproof.core.algorithms.at:AdversarialTraining",
        (
            *_COMMON,
            *_TRAINING_ATTACK,
            Hyperparameter("frobenius", "Weight of the parameters' unsquared norm", 0, 100, 0),
        ),
        steps=8000,
        adversarial=True,
    ),
)

SELECTIONS = ("source_validation",)
SELECTION_METRICS = ("clean", "robust")
