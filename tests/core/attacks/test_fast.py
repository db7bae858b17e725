"""The pool and `fast`, against closed forms and the reference library."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyautoattack import AutoAttack
from torch import nn

from shiftproof.benchmarks.methods import zoo
from shiftproof.benchmarks.methods.bench import Bench, metered
from shiftproof.core import evaluate
from shiftproof.core.attacks.batched_pgd import Pool, Schedule
from shiftproof.core.attacks.cascade import attack_examples
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.catalogue.configs import AttackSettings
from shiftproof.core.chunks import Chunker
from shiftproof.core.model_wrapper import frozen_model
from support.samples import Wrapped, boundary_distance, linear_problem

# What the pinned library leaves standing. The `long` test below measures them again.
AUTOATTACK_ON_DISGUISES = {"one-hot": 0.57, "saturated": 0.32, "some reversed": 0.31}
APGD_ON_THE_HARD_MODEL = 52 / 60


def codes(report):
    return {warning.partition(":")[0] for warning in report.warnings}


def fast_alone(model, images, labels, epsilon, norm="linf"):
    """Without `evaluate`'s own remedies for masked gradients, which would leave it no work."""
    return attack_examples(model, images, labels, AttackSettings(("fast",), epsilon, norm), 0)


def halfway(model, images, labels, norm="linf"):
    """The exact distances, and an ε at which half of the examples fall."""
    exact = boundary_distance(model, images, labels, norm)
    return exact, float(exact.sort().values[len(exact) // 2 - 1 :][:2].mean())


@settings(max_examples=8)
@given(st.integers(0, 10_000), st.sampled_from([2, 3, 10, 30]), st.sampled_from(["linf", "l2"]))
def test_a_linear_model_gets_its_exact_robustness(seed, classes, norm):
    model, images, labels = linear_problem(classes, seed=seed, side=6)
    exact, epsilon = halfway(model, images, labels, norm)
    report = evaluate(model, images, labels, epsilon=epsilon, attacks=["fast"], norm=norm)
    assert torch.equal(report.robust["fast"], exact > epsilon)
    assert (report.warnings, report.details["fast"]["full_budget"]) == ([], 0)
    change = (report.adversarial - images).flatten(1)
    assert change.norm(p=torch.inf if norm == "linf" else 2, dim=1).max() <= epsilon + 1e-6
    assert torch.equal(model(report.adversarial).argmax(dim=1) == labels, report.robust["fast"])


def test_the_scale_of_the_logits_changes_no_verdict():
    model, images, labels = linear_problem(10, count=100, side=6)
    exact, epsilon = halfway(model, images, labels)
    for after in (lambda z: z * 1000, lambda z: z / 1000):
        report = evaluate(
            Wrapped(model, after=after), images, labels, epsilon=epsilon, attacks="fast"
        )
        assert torch.equal(report.robust["fast"], exact > epsilon)
        assert report.details["fast"]["full_budget"] == 0


@pytest.mark.parametrize(
    ("mask", "cause", "norm"),
    [
        (lambda x: (x * 255).round() / 255, "zero_gradients", "linf"),
        (lambda x: (x * 255).round() / 255, "zero_gradients", "l2"),
        (lambda x: x + 0.0005 * (x * 20_000).sin(), "misleading_gradients", "linf"),
        (lambda x: 2 * x.detach() - x, "misleading_gradients", "linf"),
        (lambda x: 2 * x.detach() - x, "misleading_gradients", "l2"),
    ],
)
def test_masked_gradients_bring_the_black_box_attack_and_its_warning(mask, cause, norm):
    model, images, labels = linear_problem(4, side=6)
    exact = boundary_distance(model, images, labels, norm)
    epsilon = 1.5 * float(exact.max())
    report = fast_alone(Wrapped(model, mask), images, labels, epsilon, norm)
    assert not report.robust["fast"].any()
    assert {cause, "black_box_wins"} <= codes(report)


@pytest.mark.parametrize("shape", [(16,), (2, 8), (1, 2, 8)])
def test_inputs_that_square_cannot_take_get_our_own_black_box_search(shape):
    model, images, labels = linear_problem(3, count=20)
    masked = Wrapped(model, torch.Tensor.detach)
    assert not fast_alone(masked, images.view(-1, *shape), labels, 0.25).robust["fast"].any()


def disguised(disguise):
    model, images, labels = linear_problem(10, count=100, side=6)
    epsilon = float(boundary_distance(model, images, labels, "linf").quantile(0.7))
    mixing = torch.randn(36, 10, generator=torch.Generator().manual_seed(0))

    class Disguised(nn.Module):
        def forward(self, x):
            skip = 1e-3 * (x.flatten(1) - 0.5) @ mixing
            if disguise == "one-hot":
                return torch.eye(10)[model(x).argmax(dim=1)] + skip
            if disguise == "saturated":
                return (100 * model(x)).softmax(dim=1) + skip
            return model(torch.where(x[:, :, :1, :1] > 0.6, 2 * x.detach() - x, x))

    model.requires_grad_(False)
    return Disguised(), images, labels, epsilon


@pytest.mark.parametrize("disguise", AUTOATTACK_ON_DISGUISES)
def test_masks_that_leave_a_useless_gradient_do_not_flatter(disguise):
    report = fast_alone(*disguised(disguise))
    # On the one-hot model both are a random search, so they differ by chance.
    slack = 0.05 if disguise == "one-hot" else 0.01
    assert int(report.robust["fast"].sum()) / 100 <= AUTOATTACK_ON_DISGUISES[disguise] + slack
    assert codes(report) & {"misleading_gradients", "misleading_outputs"}


@pytest.mark.usefixtures("brief_autoattack")
def test_probabilities_get_the_full_budget():
    model, images, labels = linear_problem(4, count=20, side=6)
    exact, epsilon = halfway(model, images, labels)
    squashed = Wrapped(model, after=lambda z: (30 * z).softmax(dim=1))
    report = evaluate(squashed, images, labels, epsilon=epsilon, attacks="fast")
    assert torch.equal(report.robust["fast"], exact > epsilon)
    assert report.details["fast"]["full_budget"] >= 10


def test_fast_and_autoattack_include_pgd_but_not_each_other(monkeypatch):
    model, images, labels = linear_problem(10, count=100, side=6)
    _, epsilon = halfway(model, images, labels)
    monkeypatch.setattr("shiftproof.core.attacks.autoattack.stages", lambda classes: [])
    robust = evaluate(
        model, images, labels, epsilon=epsilon, attacks=["pgd", "fast", "autoattack"]
    ).robust
    assert torch.equal(robust["autoattack"], robust["pgd"])
    assert int(robust["pgd"].sum()) > int((robust["pgd"] & robust["fast"]).sum()) == 50


def test_fallen_examples_leave_the_batch_and_others_take_their_place():
    model, images, labels = linear_problem(count=400)
    exact, epsilon = halfway(model, images, labels)
    sizes = []
    with frozen_model(Wrapped(model, lambda x: sizes.append(len(x)) or x), 0) as subject:
        subject.chunker = Chunker(20)
        pool = Pool(subject, images, labels, Threat(epsilon, "linf"))
        pool.climb(torch.arange(400), None, Schedule(10, 1, 1, random_start=False))
    assert torch.equal(pool.fallen, exact < epsilon)
    assert sum(sizes) == 200 * 2 + 200 * 10
    assert 16 < min(sizes[:-10]) <= max(sizes) == 20


def test_a_pool_that_runs_out_of_memory_goes_on_in_smaller_batches():
    def at_most_ten(images):
        if len(images) > 10:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return images

    model, images, labels = linear_problem(5)
    exact, epsilon = halfway(model, images, labels)
    with frozen_model(Wrapped(model, at_most_ten), 0) as subject:
        pool = Pool(subject, images, labels, Threat(epsilon, "linf"))
        pool.climb(
            torch.arange(60).repeat(5), torch.arange(5).repeat_interleave(60), Schedule(3, 2, 2)
        )
    assert torch.equal(pool.fallen, exact < epsilon)


def test_what_fell_at_a_smaller_radius_is_not_attacked_again():
    model, images, labels = linear_problem(6, side=6)
    exact, epsilon = halfway(model, images, labels)
    earlier, attacked = {"fast": exact > epsilon}, []
    watched = Wrapped(model, lambda x: (x.requires_grad and attacked.append(x.detach())) or x)
    settings = AttackSettings(("fast",), 1.5 * epsilon, "linf")
    found = attack_examples(watched, images, labels, settings, 0, earlier=earlier)
    assert torch.equal(found.robust["fast"], exact > 1.5 * epsilon)
    origins = torch.cdist(torch.cat(attacked).flatten(1), images.flatten(1), p=torch.inf).argmin(1)
    assert origins.unique().tolist() == earlier["fast"].nonzero()[:, 0].tolist()


def test_a_model_with_one_input_value_and_one_example():
    model = Wrapped(nn.Identity(), after=lambda x: torch.cat([x, 1 - x], dim=1))
    for epsilon, robust in ((0.09, 1), (0.11, 0)):
        report = evaluate(model, torch.tensor([[0.6]]), [0], epsilon=epsilon, attacks="fast")
        assert report.accuracy["fast"] == robust


@pytest.fixture
def hard(real_data, tmp_path):
    bench = Bench(real_data, tmp_path, False, (), print)
    return zoo.published(bench, "wong2020_fgsm_linf0.3", 60)


@pytest.mark.slow
def test_fast_matches_the_librarys_gradient_attacks_on_a_hard_model(hard, monkeypatch):
    monkeypatch.setattr("shiftproof.core.attacks.fast._hand_over", lambda *_: None)  # no Square
    *problem, epsilon, _ = hard
    report = evaluate(*problem, epsilon=epsilon, attacks=["pgd", "fast"])
    assert report.accuracy["fast"] <= APGD_ON_THE_HARD_MODEL + 1e-6 < report.accuracy["pgd"]


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.measurement
def test_the_recorded_figures_are_the_librarys(hard):
    found = {}
    for disguise in AUTOATTACK_ON_DISGUISES:
        *problem, epsilon = disguised(disguise)
        outcome = attack_examples(*problem, AttackSettings(("autoattack",), epsilon, "linf"), 0)
        found[disguise] = int(outcome.robust["autoattack"].sum()) / 100
    assert found == AUTOATTACK_ON_DISGUISES

    model, images, labels, epsilon, _ = hard
    suite = AutoAttack(model.eval().requires_grad_(False), eps=epsilon, norm="Linf", seed=0)
    suite.attacks_to_run = ["apgd-ce", "apgd-t"]
    standing = suite.run_standard_evaluation(images, labels)[1] == labels
    assert int(standing.sum()) / 60 == APGD_ON_THE_HARD_MODEL


@pytest.mark.slow
def test_fast_stays_above_a_proved_bound_on_a_small_share_of_the_passes(real_data, tmp_path):
    bench = Bench(real_data, tmp_path, False, (), print)
    model, images, labels, epsilon, _ = zoo.published(bench, "wong2018_convex_linf0.1", 500)
    with metered(model) as cost:
        report = evaluate(model, images, labels, epsilon=epsilon, attacks="fast")
    assert 0.942 < report.accuracy["fast"] < 0.96
    # AutoAttack's Square alone spends 5,000 passes on each survivor.
    assert cost.passes < 5000 * report.robust["fast"].sum() / 15
