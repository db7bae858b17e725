import copy
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest
import torch
from torch import nn

from shiftproof.core import certify
from shiftproof.core.algorithms.generalisation.erm import ERM
from shiftproof.core.attacks.threat import Threat
from shiftproof.core.catalogue.algorithms import ALGORITHMS
from shiftproof.core.datasets.base import Split, open_dataset
from shiftproof.core.datasets.digits import InMemoryDomain
from shiftproof.core.errors import ShiftproofError
from shiftproof.core.progress import no_progress
from shiftproof.core.training import batches, loop
from shiftproof.core.training.splits import TrainingSplits
from shiftproof.core.training.state import TrainState
from shiftproof.core.training.validation import validate
from support.samples import planned, quick_spec, write_folders

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unused")
    return open_dataset("rotated_digits", "30", root=folder, cache=folder, seed=0, image_size=28)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """For tests in which the network need not learn."""
    folder = tmp_path_factory.mktemp("unused")
    return open_dataset("rotated_digits", "30", root=folder, cache=folder, seed=0, image_size=8)


def trained(digits, progress=no_progress, device=CPU, **changes):
    recipe = replace(planned(quick_spec(**changes)).runs[-1].model, image_size=digits.image_size)
    return loop.train(recipe, TrainingSplits.of(recipe, digits), device, progress)


def target(digits):
    split = digits.scored("30")
    return split[torch.arange(len(split))], split.labels


def same_weights(first, second):
    return first.network.to_bytes() == second.network.to_bytes()


def test_the_best_checkpoint_is_kept_and_a_tie_goes_to_the_earliest(digits, monkeypatch):
    scores, snapshots = iter([0.1, 0.7, 0.7, 0.3]), []

    def scripted(network, split, **_):
        if split.domain.name == "0":
            snapshots.append((next(scores), copy.deepcopy(network.state_dict())))
        return snapshots[-1][0]

    monkeypatch.setattr(loop, "validate", scripted)
    result = trained(digits, train={"steps": 12, "checkpoint_every": 5})
    assert [checkpoint.step for checkpoint in result.curve] == [0, 5, 10, 11]
    assert result.selected.step == 5
    torch.testing.assert_close(result.network.state_dict(), snapshots[1][1], rtol=0, atol=0)


def test_the_scores_are_the_sources_validation_accuracy(digits):
    seen = []
    result = trained(digits, seen.append, train={"checkpoint_every": 10})
    splits = [digits.split(n, digits.partition(n, "separate").validation) for n in digits.sources]
    right = [result.network(s[torch.arange(len(s))]).argmax(dim=1) == s.labels for s in splits]
    assert list(result.selected.validation.values()) == pytest.approx(
        [float(r.float().mean()) for r in right]
    )
    assert seen == sorted(seen)
    assert seen[-1] == pytest.approx(1)


def test_validating_more_often_does_not_change_training(tiny):
    options = {"algorithm": "at", "sigma": 0.25}
    often, seldom = (
        trained(tiny, **options, train={"steps": 5, "checkpoint_every": every}) for every in (1, 9)
    )
    assert often.curve[-1].validation == seldom.curve[-1].validation
    assert fmean(point.loss for point in often.curve[1:]) == pytest.approx(seldom.curve[-1].loss)


def test_robust_validation_attacks(digits):
    network, split = trained(digits).network, digits.splits("15")[1]
    clean, robust = (
        validate(network, split, threat, None, 0, no_progress)
        for threat in (None, Threat(0.5, "linf"))
    )
    assert robust == 0 < 0.5 < clean


def test_a_loss_that_is_not_finite_fails_with_its_step(digits, monkeypatch):
    losses = iter([1.0, 1.0, float("nan")])
    monkeypatch.setattr(ERM, "update", lambda *_: torch.tensor(next(losses)))
    with pytest.raises(ShiftproofError, match=r"nan at step 2.*train\.hparams\.lr"):
        trained(digits)


def test_weights_that_the_last_step_ruins_fail_too(digits, monkeypatch):
    def ruin(algorithm, batch):
        if batch.step == 4:
            algorithm.network.head.bias.data.fill_(float("nan"))
        return torch.tensor(1.0)

    monkeypatch.setattr(ERM, "update", ruin)
    with pytest.raises(loop.DivergedError, match="weights became nan at step 4") as failure:
        trained(digits, train={"steps": 5})
    assert [point.step for point in failure.value.curve] == [0]


def test_the_curve_counts_the_classifiers_steps_alone(digits):
    train = {"steps": 9, "checkpoint_every": 4, "hparams": {"d_steps_per_g_step": 3}}
    curve = trained(digits, algorithm="dann", train=train).curve
    assert [(point.step, point.updates) for point in curve] == [(0, 0), (4, 1), (8, 2)]
    assert [point.loss is None for point in curve] == [True, False, False]


def test_batches_draw_alike_from_training_splits_only(digits):
    sources = [digits.splits(name)[0].sample(3) for name in ("0", "75")]
    images, labels = batches.Steps(sources, 20, 1, 0)[0]
    for split, drawn, named in zip(sources, images.split(20), labels.split(20), strict=True):
        equal = (drawn[:, None] == split[torch.arange(3)]).flatten(2).all(dim=2)
        assert equal.any(dim=1).all()
        assert torch.equal(split.labels[equal.int().argmax(dim=1)], named)


def test_loader_processes_do_not_change_the_batches(tmp_path, monkeypatch):
    write_folders(tmp_path)
    dataset = open_dataset(
        "vlcs", "LabelMe", root=tmp_path, cache=tmp_path / "cache", seed=0, image_size=16
    )
    steps = batches.Steps([dataset.splits("SUN09")[0]], 4, 5, 0)
    monkeypatch.setattr("shiftproof.core.training.batches._cores", lambda: 3)
    loaded = [tuple(batch) for batch in batches.load_steps(steps, CPU)]
    direct = [steps.finished(step, steps[step], CPU) for step in range(5)]
    torch.testing.assert_close(loaded, direct, rtol=0, atol=0)


@pytest.mark.parametrize("name", ALGORITHMS.names)
def test_every_algorithm_trains_under_noise_and_the_seed_fixes_every_weight(tiny, name):
    options = {"algorithm": name, "search": {"metric": "clean"}}
    options["train"] = {"steps": 3, "batch_size": 2, "hparams": {"dropout": 0.5}}
    first = trained(tiny, **options, sigma=0.25)
    torch.manual_seed(99)
    assert same_weights(first, trained(tiny, **options, sigma=0.25))
    assert not same_weights(first, trained(tiny, **options, sigma=0.5))
    assert not same_weights(first, trained(tiny, **options, sigma=0.25, seed=1))


@pytest.fixture(scope="module")
def plain(digits):
    return trained(digits, train={"steps": 200}).network


def certified(network, digits, radius, **noise):
    images, labels = (part[:40] for part in target(digits))
    return certify(network, images, labels, **noise, radii=radius, samples=300).accuracy[radius]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "steps", "radius"),
    [({"sigma": 0.7, "smoothing": "rotation"}, 250, 0.7), ({"sigma": 1}, 200, 0.5)],
    ids=["rotation", "pixel"],
)
def test_training_under_noise_earns_certificates_against_it(digits, plain, noise, steps, radius):
    noisy = trained(digits, train={"steps": steps}, **noise).network
    before, after = (certified(each, digits, radius, **noise) for each in (plain, noisy))
    assert after > before + 0.25


def test_checkpoints_are_scored_on_the_sample_that_is_asked_for(digits):
    recipe = planned(quick_spec(search={"max_examples": 7, "selection": "oracle"})).runs[0].model
    train_splits = TrainingSplits.of(recipe, digits)
    assert [len(split) for split in (*train_splits.validation, *train_splits.watched)] == [7] * 6
    assert min(map(len, train_splits.training)) > 200


def test_fooled_examples_leave_validation_and_the_score_is_the_closed_forms():
    """A linear model's worst case is a corner of the ball, which PGD reaches."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 2))
    images, epsilon, passes = 0.25 + 0.5 * torch.rand(200, 1, 28, 28), 0.003, []
    labels = torch.randint(2, [200])
    pixels = (255 * images).to(torch.uint8).numpy()
    split = Split(InMemoryDomain("a", pixels, labels.to(torch.uint8).numpy()), torch.arange(200))
    slope = network[1].weight[1] - network[1].weight[0]
    margins = network(split[torch.arange(200)]).diff(dim=1)[:, 0] * (2 * labels - 1)
    expected = (margins > epsilon * slope.abs().sum()).float().mean()
    network.register_forward_hook(lambda _, given, logits: passes.append(len(logits)))
    found = validate(network, split, Threat(epsilon, "linf"), None, 0, no_progress)
    assert 0.1 < found == pytest.approx(expected)
    assert found < (margins > 0).float().mean() - 0.02
    assert passes[-2] == round(200 * found)


def test_losses_that_are_read_late_still_name_the_first_bad_step(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    place = TrainState(None)
    for loss in (1.0, 2.0, float("inf"), float("nan")):
        place.stepped(torch.tensor(loss), moved_network=True)
    with pytest.raises(ShiftproofError, match="inf at step 2"):
        place.state_dict()


def test_a_file_that_goes_during_training_is_named_without_a_traceback(tmp_path):
    write_folders(tmp_path)
    dataset = open_dataset(
        "vlcs", "LabelMe", root=tmp_path, cache=tmp_path / "cache", seed=0, image_size=16
    )
    split = dataset.splits("SUN09")[0].sample(1)
    (path := Path(split.domain.path_of(int(split.indices)))).unlink()
    with pytest.raises(ShiftproofError) as failure:
        next(batches.load_steps(batches.Steps([split], 1, 1, 0), CPU))
    assert str(failure.value).startswith(f"{path} changed or went")
