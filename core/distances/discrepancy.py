"""The adversarial discrepancy, sup |R_P(h) − R_Q(h)|, estimated over three linear heads."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from shiftproof.core.attacks.cascade import attack_examples
from shiftproof.core.catalogue.attacks import Norm
from shiftproof.core.catalogue.configs import AttackSettings
from shiftproof.core.distances.features import Pool, features_of
from shiftproof.core.errors import code_of
from shiftproof.core.hashing import derive_seed
from shiftproof.core.progress import Progress, divide

ATTACK = "pgd"
# On each side. The heads are fitted on some examples, and attacked on others.
MAX_FITTED, MAX_ATTACKED = 1000, 500
# Whether each head is fitted to be right, or wrong, on the sources and on the target.
HEADS = {"both": (True, True), "sources_only": (True, False), "target_only": (False, True)}

_STEPS, _RATE, _DECAY = 200, 0.1, 1e-3
# An attack, in forward passes. Only progress estimates use it.
_ATTACK_COST = 40


@dataclass(frozen=True)
class Discrepancy:
    # For each head: its 0-1 loss under attack, on the sources and on the target.
    errors: dict[str, tuple[float, float]]
    # The examples on each side.
    fitted: int
    attacked: int
    warnings: list[str]

    @property
    def value(self) -> float:
        return max(abs(source - target) for source, target in self.errors.values())


def discrepancy(
    network: nn.Module,
    sources: Pool,
    target: Pool,
    threat: tuple[float, Norm],
    seed: int,
    progress: Progress,
) -> Discrepancy:
    """Estimate the adversarial discrepancy on the features of a frozen `network`."""
    sides, size = (sources, target), min(len(sources), len(target))
    attacked = min(size // 2, MAX_ATTACKED)
    fitted = min(size - attacked, MAX_FITTED)
    stretches = iter(divide(progress, [1, 1, *[1, _ATTACK_COST, _ATTACK_COST] * len(HEADS)]))
    fitting = [side.part(attacked, fitted) for side in sides]
    features = [features_of(network, e, torch.arange(fitted), next(stretches)) for e in fitting]
    labels = [each.labels for each in fitting]
    classes = max(2, *(int(side.labels.max()) + 1 for side in sides))

    errors = {}
    warnings: dict[str, str] = {}
    attack = AttackSettings((ATTACK,), *threat)
    for name, aims in HEADS.items():
        model = nn.Sequential(network, _fit(features, labels, aims, classes, next(stretches)))
        lost = []
        for side in (each.part(0, attacked) for each in sides):
            stream = derive_seed(seed, name)
            outcome = attack_examples(model, side, side.labels, attack, stream, next(stretches))
            lost.append(int((~outcome.robust[ATTACK]).sum()) / attacked)
            warnings |= {code_of(text): text for text in outcome.warnings}
        errors[name] = (lost[0], lost[1])
    warnings.pop("one_class", None)  # a head that is meant to be wrong may well collapse
    return Discrepancy(errors, fitted, attacked, list(warnings.values()))


def _fit(
    features: list[Tensor],
    labels: list[Tensor],
    aims: tuple[bool, bool],
    classes: int,
    progress: Progress,
) -> nn.Linear:
    inputs = torch.cat(features)
    device = inputs.device
    truth = nn.functional.one_hot(torch.cat(labels), classes).bool().to(device)
    right = torch.tensor(aims, device=device).repeat_interleave(len(features[0]))
    # The answers that count as success: the label, or any other. Neither loss is unbounded below.
    wanted = truth == right[:, None]
    # One scale for all: a feature that hardly varies would otherwise be an attack's way in.
    mean = inputs.mean(dim=0)
    scale = (inputs - mean).square().mean().sqrt().clamp_min(1e-12)
    inputs = (inputs - mean) / scale

    head = nn.utils.skip_init(nn.Linear, inputs.shape[1], classes, device=device)
    assert isinstance(head, nn.Linear)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    rate = _RATE / inputs.shape[1] ** 0.5
    optimiser = torch.optim.Adam(head.parameters(), rate, weight_decay=_DECAY)
    for step in range(_STEPS):
        optimiser.zero_grad()
        chances = head(inputs).log_softmax(dim=1).masked_fill(~wanted, -torch.inf)
        chances.logsumexp(dim=1).mean().neg().backward()
        optimiser.step()
        progress((step + 1) / _STEPS)
    with torch.no_grad():  # so that it takes the features as they come
        head.weight.div_(scale)
        head.bias.sub_(head.weight @ mean)
    return head
