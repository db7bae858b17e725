import pytest
import timm
import torch
from torch.utils.flop_counter import FlopCounterMode

from shiftproof.core import evaluate
from shiftproof.core.catalogue.backbones import BACKBONES
from shiftproof.core.errors import ShiftproofError
from shiftproof.core.networks.classifier import Blueprint, Classifier


def test_mnist_cnn_has_the_published_size():
    network = Classifier(Blueprint("mnist_cnn", 1, 28, 10))
    assert sum(parameter.numel() for parameter in network.parameters()) == 371_850


@pytest.mark.parametrize("size", [8, 28, 33, 224])
def test_small_cnn_takes_any_size_in_a_few_million_multiplications(size):
    with FlopCounterMode(display=False) as counter:
        logits = Classifier(Blueprint("small_cnn", 3, size, 7))(torch.rand(1, 3, size, size))
    assert logits.shape == (1, 7)
    assert counter.get_total_flops() / 2 < 6e6


@pytest.mark.parametrize("backbone", BACKBONES.names)
@pytest.mark.parametrize("channels", [1, 3])
def test_stored_weights_give_the_same_logits(backbone, channels):
    network, images = (
        Classifier(Blueprint(backbone, channels, 32, 5)),
        torch.rand(4, channels, 32, 32),
    )
    network(images)  # moves any BatchNorm statistics off their defaults
    assert torch.equal(Classifier.from_bytes(network.to_bytes())(images), network.eval()(images))


@pytest.mark.parametrize("backbone", ["resnet18", "resnet50"])
def test_pretrained_features_are_timms_on_normalised_pixels(backbone, pretrained):
    network = Classifier(Blueprint(backbone, 3, 64, 7, pretrained)).train()
    reference = timm.create_model(f"{backbone}.{pretrained}", pretrained=True, num_classes=0).eval()
    images = torch.rand(2, 3, 64, 64)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    # Equal in training mode too, since BatchNorm is frozen.
    torch.testing.assert_close(network.featurizer(images), reference((images - mean) / std))
    assert all(parameter.requires_grad for parameter in network.parameters())


def test_no_pixel_moves_further_than_epsilon_behind_normalisation(pretrained):
    network, images = (
        Classifier(Blueprint("resnet18", 3, 32, 7, pretrained)),
        torch.rand(6, 3, 32, 32),
    )
    labels = network.eval()(images).argmax(dim=1)
    report = evaluate(network, images, labels, epsilon="4/255", attacks=["pgd"])
    assert float((report.adversarial - images).abs().max()) == pytest.approx(4 / 255, abs=1e-7)


def test_weights_that_cannot_be_had_point_to_the_field(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ShiftproofError, match=r"resnet18\.tv_in1k.*train\.weights.*a1_in1k"):
        Classifier(Blueprint("resnet18", 3, 224, 7, "tv_in1k"))
