import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy

from shiftproof.benchmarks.methods import zoo
from shiftproof.benchmarks.methods.bench import Bench
from shiftproof.core import certify, evaluate
from shiftproof.core.attacks import fgsm, pgd
from shiftproof.core.attacks.base import Stage
from shiftproof.core.attacks.cascade import attack_examples
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.catalogue.configs import AttackSettings
from shiftproof.core.model_wrapper import float32_arithmetic, frozen_model
from support.samples import Wrapped, boundary_distance, linear_problem


def codes(report):
    return {warning.partition(":")[0] for warning in report.warnings}


def distances(found, images, norm):
    return (found - images).flatten(1).double().norm(p=torch.inf if norm == "linf" else 2, dim=1)


@given(st.integers(0, 10_000), st.floats(0.001, 0.2), st.sampled_from(["linf", "l2"]))
def test_a_two_class_linear_model_gets_its_exact_robustness(seed, epsilon, norm):
    model, images, labels = linear_problem(seed=seed)
    exact = boundary_distance(model, images, labels, norm)
    clear = (exact - epsilon).abs() > 1e-5
    report = evaluate(model, images, labels, epsilon=epsilon, attacks=["fgsm", "pgd"], norm=norm)
    for attack in ("fgsm", "pgd"):
        assert torch.equal(report.robust[attack][clear], (exact > epsilon)[clear])


@given(st.integers(0, 10_000), st.floats(0, 1), st.sampled_from(["linf", "l2"]))
def test_adversarial_images_are_in_bounds_and_fool_exactly_the_broken(seed, epsilon, norm):
    model, images, labels = linear_problem(classes=5, seed=seed)
    images[::2] = images[::2].round()  # pure black and white
    report = evaluate(model, images, labels, epsilon=epsilon, attacks=["pgd"], norm=norm, seed=seed)
    found, broken = report.adversarial, report.robust["clean"] & ~report.robust["pgd"]
    assert 0 <= found.min() <= found.max() <= 1
    assert distances(found, images, norm).max() <= epsilon + 1e-6
    assert torch.equal(model(found).argmax(dim=1) == labels, report.robust["pgd"])
    assert torch.equal(found[~broken], images[~broken])


def test_pgd_takes_the_textbook_steps_on_cross_entropy():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 20), nn.Tanh(), nn.Linear(20, 4)).double()
    images, labels = torch.rand(30, 1, 4, 4).double(), torch.randint(4, [30])
    torch.manual_seed(1)
    ours = pgd.ascend(model, images, labels, Threat(0.1, "linf"), steps=20)
    torch.manual_seed(1)
    expected = (images + 0.1 * (2 * torch.rand_like(images) - 1)).clamp(0, 1)
    for _ in range(20):
        (gradient,) = torch.autograd.grad(
            cross_entropy(model(expected.requires_grad_()), labels), expected
        )
        moved = expected.detach() + 0.025 * gradient.sign()
        expected = (images + (moved - images).clamp(-0.1, 0.1)).clamp(0, 1)
    torch.testing.assert_close(ours, expected)


def test_a_published_model_gets_its_published_clean_accuracy(real_data, tmp_path):
    bench = Bench(real_data, tmp_path, False, (), print)
    *problem, epsilon, _ = zoo.published(bench, "wong2018_convex_linf0.1", 10_000)
    report = evaluate(*problem, epsilon=epsilon, attacks=[])
    assert (report.accuracy["clean"], report.warnings) == (0.982, [])


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.measurement
def test_a_published_model_gets_its_published_figures(real_data, tmp_path):
    bench = Bench(real_data, tmp_path, False, (), print)
    *problem, epsilon, _ = zoo.published(bench, "wong2018_convex_linf0.1", 10_000)
    report = evaluate(*problem, epsilon=epsilon, attacks=["pgd"])
    # Wong and Kolter (2018): 98.20 clean, 95.9 under PGD, and proved at least 94.2.
    assert report.accuracy["clean"] == 0.982
    assert 0.942 <= report.accuracy["pgd"] == pytest.approx(0.959, abs=0.005)
    assert report.warnings == []


def test_an_attacks_figure_does_not_depend_on_which_others_are_listed():
    problem = linear_problem(classes=6)
    alone = evaluate(*problem, epsilon=0.03, attacks="PGD")
    both = evaluate(*problem, epsilon=0.03, attacks=["pgd", "fgsm"])
    assert list(alone.accuracy) == ["clean", "pgd"]
    assert torch.equal(alone.adversarial, both.adversarial)


def test_epsilon_zero_gives_clean_accuracy():
    model, images, labels = linear_problem()
    labels[:15] = 1 - labels[:15]
    assert set(evaluate(model, images, labels, epsilon=0).accuracy.values()) == {0.75}


def replace_attack(monkeypatch, module, run):
    monkeypatch.setattr(module, "stages", lambda classes: [Stage("planted", run, passes=1)])


def test_two_attacks_that_each_break_half_leave_nothing(monkeypatch):
    images = torch.tensor([[0.55, 0.5], [0.65, 0.6]]).repeat(5, 1)
    replace_attack(monkeypatch, fgsm, lambda _, x, *__: torch.where(x[:, :1] < 0.6, x.flip(1), x))
    replace_attack(monkeypatch, pgd, lambda _, x, *__: torch.where(x[:, :1] > 0.6, x.flip(1), x))
    labels = torch.zeros(10, dtype=torch.long)
    report = evaluate(nn.Identity(), images, labels, epsilon=0.1, attacks=["fgsm", "pgd"])
    assert report.accuracy == {"clean": 1, "fgsm": 0.5, "pgd": 0}


@pytest.mark.parametrize("cheat", [lambda x: 1 - x, lambda x: x * torch.nan])
def test_an_attack_that_leaves_the_ball_breaks_nothing(monkeypatch, cheat):
    replace_attack(monkeypatch, fgsm, lambda _, images, *__: cheat(images))
    assert evaluate(*linear_problem(), epsilon=1e-6, attacks=["fgsm"]).accuracy["fgsm"] == 1


@pytest.mark.parametrize(
    ("after", "code"),
    [(lambda z: z * 1000, "zero_gradients"), (lambda z: z.softmax(dim=1), "probabilities")],
)
def test_squashed_outputs_are_flagged_and_do_not_flatter(after, code):
    model, images, labels = linear_problem()
    report = evaluate(Wrapped(model, after=after), images, labels, epsilon=0.03, attacks=["pgd"])
    assert code in codes(report)
    assert torch.equal(
        report.robust["pgd"], boundary_distance(model, images, labels, "linf") > 0.03
    )


def test_one_lucky_pass_of_a_random_model_is_no_break():
    def sometimes_wrong(logits):
        return torch.where(torch.rand(len(logits), 1) < 0.05, -logits, logits)

    model, images, labels = linear_problem()
    report = evaluate(
        Wrapped(model, after=sometimes_wrong), images, labels, epsilon=1e-6, attacks=["pgd"]
    )
    assert "random_outputs" in codes(report)
    assert report.accuracy == {"clean": 1, "pgd": 1}


def test_a_constant_answer_is_flagged_with_the_majority_rate():
    model, images, _ = linear_problem()
    model[1].bias.data[0] += 100
    labels = (torch.arange(60) >= 45).long()
    report = evaluate(model, images, labels, epsilon=0.1, attacks=["fgsm"])
    assert any(text.startswith("one_class") and "75.0%" in text for text in report.warnings)


def test_a_datasets_images_are_checked_as_a_callers_are():
    model, images, labels = linear_problem()
    with pytest.raises(ValueError, match="must lie in"):
        attack_examples(model, 3 * images, labels, AttackSettings(("fgsm",), 0.1, "linf"), 0)


def test_nan_logits_are_refused_and_never_score():
    model, images, labels = linear_problem()
    with pytest.raises(ValueError, match="NaN"):
        evaluate(Wrapped(model, after=lambda z: z * torch.nan), images, labels * 0, epsilon=0.1)
    # Sound on the images, and NaN a step away from them.
    brittle = Wrapped(nn.Identity(), after=lambda z: z + 0 * (0.01 - z[:, 1:]).sqrt())
    images, labels = torch.tensor([[1.0, 0.0]]), torch.tensor([0])
    assert evaluate(brittle, images, labels, epsilon=0.1, attacks=["pgd"]).accuracy["pgd"] == 0


def test_running_out_of_memory_halves_the_chunk():
    def at_most_ten(images):
        if len(images) > 10:
            raise torch.OutOfMemoryError
        return images

    model, images, labels = linear_problem()
    report = evaluate(Wrapped(model, at_most_ten), images, labels, epsilon=0.03, attacks=["pgd"])
    assert torch.equal(
        report.robust["pgd"], boundary_distance(model, images, labels, "linf") > 0.03
    )
    assert report.details["pgd"]["chunk_size"] == 7


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_modes_change_nothing(mode):
    model, images, labels = linear_problem(classes=4)
    expected = evaluate(model, images, labels, epsilon=0.03, attacks=["pgd"])
    with mode():
        report = evaluate(model, images.clone(), labels.clone(), epsilon=0.03, attacks=["pgd"])
    assert torch.equal(report.adversarial, expected.adversarial)


def test_arrays_doubles_and_a_model_that_writes_to_its_input_work():
    model, images, labels = linear_problem()
    expected = boundary_distance(model, images, labels, "linf") > 0.03
    model[1].bias.data *= 0
    centring = Wrapped(model, lambda x: x.sub_(0.5)).double()
    arrays = images.double().numpy(), labels.int().numpy()
    report = evaluate(centring, *arrays, epsilon=0.03, attacks=["pgd"])
    assert torch.equal(report.robust["pgd"], expected)
    assert np.array_equal(arrays[0], images.double().numpy())


@pytest.mark.parametrize(
    "call",
    [
        lambda *problem: evaluate(*problem, epsilon=0.01),
        lambda *problem: certify(*problem, sigma=0.1, samples=50),
    ],
)
@pytest.mark.usefixtures("brief_autoattack")
def test_the_model_and_the_generator_are_left_as_found(call):
    linear, images, labels = linear_problem(count=6)
    model = nn.Sequential(nn.BatchNorm2d(1), nn.Dropout(), linear, nn.Dropout().eval())
    model[0].bias.requires_grad_(False)
    model[0].weight.grad = torch.ones(1)
    weights, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    modes = [module.training for module in model.modules()]
    call(model, images, labels)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert [module.training for module in model.modules()] == modes
    assert [each.requires_grad for each in model.parameters()] == [True, False, True, True]
    assert [each.grad for each in model.parameters()] == [1, None, None, None]
    assert torch.equal(torch.get_rng_state(), generator)


@pytest.mark.parametrize("precision", ["high", "highest"])
def test_tf32_is_off_inside_and_back_afterwards(precision):
    def switches():
        cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
        return cudnn.conv.fp32_precision, matmul.fp32_precision, cudnn.allow_tf32, matmul.allow_tf32

    torch.set_float32_matmul_precision(precision)
    before = switches()
    with float32_arithmetic(tf32=False):
        assert switches() == ("ieee", "ieee", False, False)
    assert switches() == before
    torch.set_float32_matmul_precision("highest")


def test_a_failure_also_restores_the_model():
    model = linear_problem()[0]
    with pytest.raises(RuntimeError), frozen_model(model, 0) as subject:
        subject(torch.rand(1, 3))
    assert model.training
    assert model[1].weight.requires_grad


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda given: {"images": given["images"] * 4 - 2}, "before normalisation"),
        (lambda given: {"images": given["images"] * torch.nan}, r"\[0, 1\]"),
        (lambda given: {"images": given["images"].byte()}, "Divide by 255"),
        (lambda given: {"images": given["images"][:0]}, "one or more"),
        (lambda given: {"labels": given["labels"][1:]}, "60 class numbers"),
        (lambda given: {"labels": given["labels"] + 1}, "from 0 to 1"),
        (lambda given: {"model": given["model"].half()}, r"model.float\(\)"),
        (lambda given: {"model": Wrapped(given["model"], after=lambda z: (z, -z))}, "N×K logits"),
        (lambda given: {"epsilon": 8}, "epsilon: .*'8/255'"),
        (lambda given: {"epsilon": -0.1}, "out of range"),
        (lambda given: {"attacks": ["pdg"]}, "Did you mean 'pgd'"),
        (lambda given: {"norm": 2}, "linf, l2"),
    ],
)
def test_bad_arguments_name_the_cure(change, message):
    arguments = dict(zip(("model", "images", "labels"), linear_problem(), strict=True), epsilon=0.1)
    with pytest.raises(ValueError, match=message):
        evaluate(**arguments | change(arguments))
