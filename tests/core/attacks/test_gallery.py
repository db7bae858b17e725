"""The few fooled examples that an attack keeps."""

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from shiftproof.core import evaluate
from shiftproof.core.attacks.cascade import attack_examples
from shiftproof.core.attacks.gallery import with_fooled
from shiftproof.core.catalogue.configs import AttackSettings
from shiftproof.core.checkpointing import Checkpointer, pack, unpack
from support.samples import Wrapped, linear_problem

SETTINGS = AttackSettings(("fgsm", "pgd"), 0.03, "linf")


def test_it_holds_the_first_images_that_fooled_the_model():
    model, images, labels = linear_problem(classes=3)
    report = evaluate(model, images, labels, epsilon=0.03, attacks="pgd")
    outcome = attack_examples(model, images, labels, SETTINGS, 0, with_gallery=True)
    kept = {name.removeprefix("gallery."): each for name, each in outcome.gallery.items()}
    first = (~report.robust["pgd"]).nonzero()[:6, 0]
    assert kept["position"].tolist() == first.tolist()
    assert len(first) == 6
    assert outcome.fooled_by == ["pgd" if outcome.robust["fgsm"][at] else "fgsm" for at in first]
    assert (kept["original"] / 255 - images[first]).abs().max() <= 0.5 / 255
    change = (report.adversarial - images)[first]
    assert (kept["perturbation"] * kept["step"] - change).abs().max() <= 0.03 / 254 + 1e-7
    assert kept["label"].tolist() == kept["clean_prediction"].tolist() == labels[first].tolist()
    assert torch.equal(kept["adversarial_prediction"], model(report.adversarial[first]).argmax(1))


def test_it_changes_no_figure_even_of_a_random_model():
    model, images, labels = linear_problem(classes=3, count=20)
    given = Wrapped(model, after=lambda z: z + 0.1 * torch.randn_like(z)), images, labels
    plain, shown = (attack_examples(*given, SETTINGS, 0, with_gallery=on) for on in (False, True))
    assert shown.gallery
    assert not plain.gallery
    assert safetensors.torch.save(plain.robust) == safetensors.torch.save(shown.robust)
    assert (plain.warnings, plain.details) == (shown.warnings, shown.details)


class Recorder(Checkpointer):
    def __init__(self, start=None):
        self.start, self.places = start, []

    def recall(self):
        return self.start

    def reached(self, state, *, milestone=False):
        self.places.append(pack(state()))


def test_it_has_the_same_bytes_from_every_checkpoint(monkeypatch):
    monkeypatch.setattr("shiftproof.core.chunks._CPU_VALUES", 5 * 16)

    def attacked(checkpointer):
        given = (*linear_problem(classes=3, count=30), SETTINGS, 0)
        outcome = attack_examples(*given, checkpointer=checkpointer, with_gallery=True)
        return safetensors.torch.save(outcome.robust | outcome.gallery), outcome.fooled_by

    alone = attacked(recorder := Recorder())
    assert len(recorder.places) > 6
    assert len(alone[1]) == 6
    for place in recorder.places:
        assert attacked(Recorder(unpack(place))) == alone
    older = unpack(recorder.places[-1])
    del older["exhibits"]  # a checkpoint from before galleries were kept
    assert attacked(Recorder(older))[1] == []


@pytest.mark.parametrize(
    ("shape", "stored"),
    [
        ((2, 14, 14), (6, 2, 14, 14)),
        ((3, 224, 224), (3, 3, 224, 224)),
        ((3, 450, 450), (6, 3, 150, 150)),
    ],
)
def test_it_stays_under_a_megabyte(shape, stored):
    pixel = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model = Wrapped(pixel, after=lambda z: torch.stack([z[:, 0] - 0.49, 0.49 - z[:, 0]], dim=1))
    given = model, torch.full((7, *shape), 0.5), torch.zeros(7, dtype=torch.long)
    outcome = attack_examples(*given, AttackSettings(("fgsm",), 0.1, "linf"), 0, with_gallery=True)
    assert outcome.gallery["gallery.perturbation"].shape == stored
    assert len(safetensors.torch.save(outcome.gallery)) < 1_000_000


@given(st.lists(st.lists(st.integers(0, 30), unique=True)))
def test_it_holds_the_lowest_positions_and_nothing_of_their_chunks(chunks):
    exhibits, first = {}, {}
    for number, chunk in enumerate(chunks):
        images = torch.zeros(len(chunk), 1, 2, 2)
        exhibits = with_fooled(exhibits, str(number), torch.tensor(chunk), images)
        first = dict.fromkeys(chunk, str(number)) | first
    assert [(at, name) for at, (name, _) in exhibits.items()] == sorted(first.items())[:6]
    assert all(image.untyped_storage().nbytes() == 16 for _, image in exhibits.values())
