"""Each algorithm against its formula, written out here in float64 on a tiny network."""

import copy
from itertools import combinations, permutations

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from shiftproof.core.algorithms.base import Batch
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.catalogue.algorithms import ALGORITHMS
from support.algorithms import (
    EPSILON,
    SIZE,
    Problem,
    errors,
    gradient,
    left_gradient,
    risk,
    weights_of,
)


@pytest.fixture(autouse=True)
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def three():
    """Three domains and three classes."""
    return Problem(classes=3)


@pytest.fixture
def linear():
    """Two classes and no hidden ReLU, so that the worst case has a closed form."""
    return Problem(classes=2, linear=True)


def assert_minimises(algorithm, batch, expected):
    """The same value, and the same gradient in every weight of the network."""
    slopes, found = gradient(expected, algorithm.network), algorithm.loss(batch)
    assert_close(found, expected)
    assert_close(gradient(found, algorithm.network), slopes)


def test_erm_takes_adams_first_step_with_coupled_decay(three):
    before = weights_of(three.network)
    slopes = gradient(risk(three.network(three.inputs), three.labels), three.network) + 0.1 * before
    three.algorithm("erm", lr=0.01, weight_decay=0.1).update(three.batch())
    assert_close(weights_of(three.network), before - 0.01 * slopes / (slopes.abs() + 1e-8))


@pytest.mark.parametrize(("step", "weight"), [(4, 1), (5, 30), (6, 30)])
def test_vrex_penalises_the_variance_of_the_risks(three, step, weight):
    risks = three.risks()
    mean = sum(risks) / 3
    algorithm = three.algorithm("vrex", vrex_lambda=30, vrex_penalty_anneal_iters=5)
    variance = sum((each - mean) ** 2 for each in risks) / 3
    assert_minimises(algorithm, three.batch(step), mean + weight * variance)


@pytest.mark.parametrize(("step", "weight"), [(0, 1), (500, 100)])
def test_irm_penalises_the_slope_of_a_dummy_scale(three, step, weight):
    def slope(logits, labels):
        scale = torch.ones((), dtype=torch.float64, requires_grad=True)
        return torch.autograd.grad(risk(scale * logits, labels), scale, create_graph=True)[0]

    penalty = sum(
        slope(three.network(x)[::2], y[::2]) * slope(three.network(x)[1::2], y[1::2])
        for x, y in three.domains()
    )
    expected = (sum(three.risks()) + weight * penalty) / 3
    assert_minimises(three.algorithm("irm"), three.batch(step), expected)


@pytest.mark.parametrize("name", ["vrex", "irm"])
def test_adam_starts_afresh_when_the_penalty_jumps(three, name):
    algorithm = three.algorithm(name, **{f"{name}_penalty_anneal_iters": 3})
    counts = []
    for step in range(5):
        algorithm.update(three.batch(step))
        counts.append(int(algorithm.optimiser.state[three.network.head.bias]["step"]))
    assert counts == [1, 2, 3, 1, 2]


def test_group_dro_weighs_domains_by_the_exponential_of_their_past_risks(three):
    algorithm, risks = three.algorithm("group_dro", groupdro_eta=2), three.risks()
    algorithm.loss(three.batch())
    weights = [np.exp(2 * 2 * each.item()) for each in risks]
    expected = sum(weight * each for weight, each in zip(weights, risks, strict=True))
    assert_minimises(algorithm, three.batch(1), expected / sum(weights))


def test_coral_penalises_unequal_means_and_covariances(three):
    def moments(images):
        features = three.network.featurizer(images)
        centred = features - features.mean(dim=0)
        return features.mean(dim=0), centred.T @ centred / (SIZE - 1)

    pairs = combinations([moments(x) for x, _ in three.domains()], 2)
    penalty = sum(((m - n) ** 2).mean() + ((c - d) ** 2).mean() for (m, c), (n, d) in pairs)
    expected = (sum(three.risks()) + 7 * penalty) / 3
    assert_minimises(three.algorithm("coral", mmd_gamma=7), three.batch(), expected)


def test_mixup_blends_each_domain_with_another_beneath_the_noise(three):
    shown = three.watch()
    found = three.algorithm("mixup", mixup_alpha=3).loss(three.batch())
    blends, images, labels = (
        t.split(SIZE) for t in (shown[0][0] - three.noise, three.images, three.labels)
    )
    expected, pairs = 0, []
    for blend, noise in zip(blends, three.noise.split(SIZE), strict=True):
        for i, j in combinations(range(3), 2):
            line = (images[i] - images[j]).flatten()
            share = (blend - images[j]).flatten() @ line / (line @ line)
            if torch.allclose(blend, share * images[i] + (1 - share) * images[j]):
                logits = three.network(blend + noise)
                expected += share * risk(logits, labels[i]) + (1 - share) * risk(logits, labels[j])
                pairs.append((i, j))
    assert sorted(pairs) == [(0, 1), (0, 2), (1, 2)]
    assert_close(found, expected / 3)


@pytest.mark.parametrize("alpha", [0.01, 0.2, 5])
def test_mixups_shares_have_the_variance_of_a_beta(alpha):
    problem = Problem(classes=2, domains=2)
    shown, algorithm = problem.watch(), problem.algorithm("mixup", mixup_alpha=alpha)
    black_and_white = torch.arange(2.0).double().repeat_interleave(SIZE).view(-1, 1, 1, 1)
    batch = Batch(black_and_white.expand_as(problem.images), problem.labels, lambda x: x, 2, 0)
    for _ in range(500):
        algorithm.loss(batch)
    shares = torch.cat([images[::SIZE, 0, 0, 0] for images, _ in shown])
    assert float(shares.var()) == pytest.approx(1 / (4 * (2 * alpha + 1)), rel=0.1)


def test_rsc_mutes_the_leading_features_of_the_examples_that_lean_on_them(three):
    head, features = three.network.head, three.network.featurizer(three.inputs)
    masks, harms = [], []
    for z, y in zip(features.detach(), three.labels, strict=True):
        (slope,) = torch.autograd.grad(head(z.requires_grad_())[y], z)
        masks.append(slope < np.percentile(slope, 70))
        harms.append((head(z).softmax(0)[y] - head(z * masks[-1]).softmax(0)[y]).item())
    spared = [harm < np.percentile(harms, 60) for harm in harms]
    masks = torch.stack([mask | bool(spare) for mask, spare in zip(masks, spared, strict=True)])
    assert 0 < sum(spared) < len(spared)
    algorithm = three.algorithm("rsc", rsc_f_drop_factor=0.3, rsc_b_drop_factor=0.4)
    assert_minimises(algorithm, three.batch(), risk(head(features * masks), three.labels))


@pytest.mark.parametrize(
    ("domains", "asked", "tested"), [(3, 1, 1), (3, 2, 2), (5, 2, 2), (2, 2, 1)]
)
def test_mldgs_gradient_is_taken_after_a_fresh_adams_step(domains, asked, tested):
    problem = Problem(classes=3, domains=domains)
    network, batches = problem.network, problem.domains()

    def meta_gradient(taught, tried):
        twin = copy.deepcopy(network)
        adam = torch.optim.Adam(twin.parameters(), lr=0.05, weight_decay=0.1)
        risk(twin(batches[taught][0]), batches[taught][1]).backward()
        inner = left_gradient(twin)
        adam.step()
        return inner + 0.7 * gradient(risk(twin(batches[tried][0]), batches[tried][1]), twin)

    table = {pair: meta_gradient(*pair) for pair in permutations(range(domains), 2)}
    possible = [
        sum(table[taught, order[at % tested]] for at, taught in enumerate(order[tested:])) / domains
        for order in permutations(range(domains))
    ]
    options = {"lr": 0.05, "weight_decay": 0.1, "mldg_beta": 0.7, "n_meta_test": asked}
    algorithm = problem.algorithm("mldg", **options)
    found = [gradient(algorithm.loss(problem.batch()), network) for _ in range(8)]
    assert all(any(torch.allclose(each, option) for option in possible) for each in found)
    assert not all(torch.allclose(each, found[0]) for each in found)


@pytest.mark.parametrize("name", ["dann", "cdann"])
@pytest.mark.parametrize("penalty", [0, 2])
def test_the_discriminator_learns_the_domain_and_the_features_hide_it(name, penalty):
    problem = Problem(classes=4)
    problem.labels = torch.tensor([0, 0, 0, 1, 2, 2] * 3)  # the last class is absent
    options = {"dann_lambda": 0.3, "grad_penalty": penalty, "mlp_width": 5, "mlp_depth": 4}
    algorithm = problem.algorithm(name, **options)
    modules = list(algorithm.discriminator.modules())
    *hidden, last = [module for module in modules if isinstance(module, nn.Linear)]
    assert [layer.out_features for layer in (*hidden, last)] == [5, 5, 5, 3]

    expected = 0
    for at, (image, label) in enumerate(zip(problem.inputs, problem.labels, strict=True)):
        given = problem.network.featurizer(image[None])
        if name == "cdann":
            given = given + next(m for m in modules if isinstance(m, nn.Embedding)).weight[label]
        activity = given
        for layer in hidden:
            activity = layer(activity).relu()
        error = -last(activity).log_softmax(dim=1)[0, at // SIZE]
        (slope,) = torch.autograd.grad(error, given, create_graph=True)
        share = 1 / 18 if name == "dann" else 1 / (4 * [9, 3, 6][label])
        expected = expected + share * error + penalty * (slope**2).sum() / 18

    found = algorithm.discriminator_loss(problem.batch())
    assert_close(found, expected)
    assert_close(*(gradient(each, algorithm.discriminator) for each in (found, expected)))
    assert_minimises(algorithm, problem.batch(), sum(problem.risks()) / 3 - 0.3 * expected)


@pytest.mark.parametrize("name", ["dann", "cdann", "rdann"])
@pytest.mark.parametrize(("turns", "movers"), [(1, "ndndndn"), (2, "dnddndd")])
def test_the_two_sides_take_turns_each_with_its_own_adam(three, name, turns, movers):
    options = {"d_steps_per_g_step": turns, "lr": 0.01, "lr_d": 0.002, "beta1": 0}
    algorithm = three.algorithm(name, **options)
    sides = {"n": three.network, "d": algorithm.discriminator}
    moves = []
    for step in range(7):
        before = {side: weights_of(module) for side, module in sides.items()}
        algorithm.update(three.batch(step))
        lengths = {
            side: float((weights_of(sides[side]) - before[side]).abs().max()) for side in sides
        }
        moves += [(side, length) for side, length in lengths.items() if length]
    assert "".join(side for side, _ in moves) == movers
    assert dict(moves[:2]) == pytest.approx({"n": 0.01, "d": 0.002}, rel=1e-4)
    assert algorithm.updates == movers.count("n")
    assert algorithm.optimiser.defaults["betas"] == (0, 0.9)


@pytest.mark.parametrize("frobenius", [0, 0.5])
def test_at_minimises_the_worst_case_loss_under_this_steps_noise(linear, frobenius):
    norm = sum((each**2).sum() for each in linear.network.parameters()).sqrt()
    expected = linear.worst_errors(linear.network.head).mean() + frobenius * norm
    assert_minimises(linear.algorithm("at", frobenius=frobenius), linear.batch(), expected)


@pytest.mark.parametrize("name", ["at", "fgsm_at", "pgd_aug", "rdann", "trades"])
@pytest.mark.parametrize(("step", "share"), [(0, 0.25), (2, 0.75), (3, 1), (9, 1)])
def test_the_radius_rises_evenly_during_the_warm_up(linear, name, step, share):
    shown = linear.watch()
    linear.algorithm(name, epsilon_warmup=4).loss(linear.batch(step))
    moved = max((images - linear.inputs).abs().max().item() for images, _ in shown)
    assert moved == pytest.approx(share * EPSILON)


def test_pgd_augmentations_weight_is_on_the_clean_term(linear):
    clean, worst = sum(linear.risks()) / 3, linear.worst_errors(linear.network.head).mean()
    algorithm = linear.algorithm("pgd_aug", pgd_aug_lambda=0.8)
    assert_minimises(algorithm, linear.batch(), 0.8 * clean + 0.2 * worst)


@pytest.mark.parametrize("signed", [0, 1])
def test_rdann_attacks_each_head_and_closes_the_gaps_of_the_second(linear, signed):
    algorithm = linear.algorithm("rdann", dann_lambda=3, frobenius=0.5, rdann_signed_gaps=signed)
    rival, head = algorithm.discriminator, linear.network.head
    first, middle, last = (each.mean() for each in linear.worst_errors(rival).split(SIZE))
    assert not min(first, last) < middle < max(first, last)  # or the two forms would agree
    gaps = abs(first - middle) + abs(first - last) + abs(middle - last)
    discrepancy = 2 / 3 * abs(first - last) if signed else gaps / 3

    found = algorithm.discriminator_loss(linear.batch())
    assert_close(found, -discrepancy)
    assert_close(gradient(found, rival), -gradient(discrepancy, rival))
    norm = sum((each**2).sum() for each in linear.network.parameters()).sqrt()
    expected = linear.worst_errors(head).mean() + 3 * discrepancy + 0.5 * norm
    assert_minimises(algorithm, linear.batch(), expected)


def test_trades_penalises_the_divergence_at_a_corner_that_ignores_the_labels(linear):
    shown, algorithm = linear.watch(), linear.algorithm("trades", trades_beta=4)
    found = algorithm.loss(linear.batch())
    # With two classes, the divergence rises with the change of the margin, in either direction.
    sides = (shown[-1][0] - linear.inputs).flatten(1) / (
        EPSILON * linear.slope(linear.network.head).sign()
    )
    assert_close(sides, sides[:, :1].sign().expand_as(sides))
    assert (sides[:, 0] * (2 * linear.labels - 1) > 0).any()

    p, q = (linear.network(images).softmax(dim=1) for images in (linear.inputs, shown[-1][0]))
    expected = sum(linear.risks()) / 3 + 4 * (p * (p / q).log()).sum() / len(p)
    assert_close(found, expected)
    assert_close(gradient(found, linear.network), gradient(expected, linear.network))


@pytest.mark.parametrize("name", [entry.name for entry in ALGORITHMS if entry.adversarial])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_attacks_run_in_evaluation_mode_and_stay_in_the_ball(three, name, norm):
    three.images = three.images.round()
    shown, algorithm = three.watch(), three.algorithm(name, attack_steps=7)
    algorithm.threat = Threat(EPSILON, norm)
    algorithm.update(three.batch())
    modes = "".join("t" if training else "e" for _, training in shown)
    passes = {"at": "t", "pgd_aug": "tt", "trades": "ett", "rdann": "t" + "e" * 7 + "t"}
    assert modes == ("et" if name == "fgsm_at" else "e" * 7 + passes[name])
    learnt = torch.stack([images - three.noise for images, training in shown if training])
    lengths = (learnt - three.images).flatten(2).norm(p=2 if norm == "l2" else np.inf, dim=2)
    assert 0.5 * EPSILON < lengths.max() <= EPSILON + 1e-12
    assert -1e-12 <= learnt.min() <= learnt.max() <= 1 + 1e-12


def within(radius, image):
    return image * min(1, radius / (image.norm() + 1e-10))


def perturbed_errors(problem, domain, change):
    part = slice(domain * SIZE, (domain + 1) * SIZE)
    inputs = (problem.images[part] + change).clamp(0, 1) + problem.noise[part]
    return errors(problem.network(inputs), problem.labels[part])


def test_mat_ascends_each_domains_perturbations_and_each_examples_mixture(three):
    options = {"prior_radius": 0.4, "prior_lr": 0.3, "mat_count": 4, "mat_mixture_lr": 50}
    algorithm = three.algorithm("mat", **options)
    assert float(algorithm.perturbations.mean()) == pytest.approx(-0.4, abs=0.15)
    assert float(algorithm.perturbations.std()) == pytest.approx(0.8, abs=0.15)

    def mixed(logits, stack):
        return sum(logits.softmax(dim=1)[:, k, None, None, None] * stack[k] for k in range(4))

    for step in range(2):
        torch.manual_seed(step)
        mixtures, expected, stacks = torch.randn(3, SIZE, 4), 0, []
        for domain in range(3):
            stack = algorithm.perturbations[domain].clone().requires_grad_()
            logits = mixtures[domain].clone().requires_grad_()
            losses = perturbed_errors(three, domain, mixed(logits, stack))
            up, across = torch.autograd.grad(losses.clamp(max=2).mean(), (stack, logits))
            stack = torch.stack([within(0.4, each) for each in stack + 0.3 * up / up.norm()])
            change = mixed(logits + 50 * across, stack).detach()
            expected += perturbed_errors(three, domain, change).mean()
            stacks.append(stack)
        torch.manual_seed(step)
        assert_minimises(algorithm, three.batch(step), expected)
        assert_close(algorithm.perturbations, torch.stack(stacks))


def test_ldat_ascends_the_two_factors_of_each_domains_perturbation(three):
    options = {"prior_radius": 0.4, "prior_lr": 3, "ldat_lr_a": 0.2, "ldat_lr_b": 0.5}
    algorithm = three.algorithm("ldat", **options, ldat_rank=1)
    assert (errors(three.network(three.inputs), three.labels) > 2).any()  # the cap is at work
    for step in range(2):
        expected = 0
        for domain in range(3):
            b, a = (
                each[domain].clone().requires_grad_() for each in (algorithm.left, algorithm.right)
            )
            losses = perturbed_errors(three, domain, within(0.4, b * a))
            up_b, up_a = torch.autograd.grad(losses.clamp(max=2).mean(), (b, a))
            b, a = b + 1.5 * up_b / up_b.norm(), a + 0.6 * up_a / up_a.norm()
            expected += perturbed_errors(three, domain, within(0.4, b * a).detach()).mean()
        assert_minimises(algorithm, three.batch(step), expected)


class Ridged(torch.nn.Module):
    """Right at a corner of the ball, where one long step lands, and wrong on the way there."""

    def __init__(self, origins):
        super().__init__()
        self.origins = origins

    def forward(self, images):
        distance = (images - self.origins).abs().flatten(1).mean(dim=1, keepdim=True) / EPSILON
        return torch.cat([(distance - 0.9) * 9, 0 * distance], dim=1)


@pytest.mark.parametrize("overfitted", [False, True])
def test_the_single_step_gives_way_to_pgd_once_only_pgd_works(overfitted):
    problem = Problem(2, linear=True)
    problem.noise, problem.labels = 0 * problem.noise, 0 * problem.labels
    if overfitted:
        problem.network.featurizer, problem.network.head = Ridged(problem.images), nn.Linear(2, 2)
        problem.network.head.load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})
    algorithm = problem.algorithm("fgsm_at", guard_every=2, fgsm_step_size=2, lr=1e-9)
    shown, passes = problem.watch(), []
    for step in range(5):
        algorithm.update(problem.batch(step))
        passes.append(len(shown) - sum(passes))
    assert passes == [2, 14, 2, 14, 11 if overfitted else 2]
    assert [each.partition(",")[0] for each in algorithm.warnings] == overfitted * [
        "catastrophic_overfitting: at step 3"
    ]
