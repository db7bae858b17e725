"""Each format of upload on a second device: measured, and trained on from."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import onnx
import timm
import torch
import transformers
from timm.models._hub import save_for_hf
from torch import nn
from torchvision.models import VisionTransformer

from shiftproof.core.attacks.gradient import logits_and_gradient
from shiftproof.core.formats.model_card import ModelCard
from shiftproof.core.formats.onnx_chain import free_batch
from shiftproof.core.formats.readers import read_weights
from shiftproof.core.formats.saved_model import read_saved_model
from shiftproof.core.model_wrapper import frozen_model
from shiftproof.core.networks.external import check_external
from shiftproof.core.networks.loading import network_from_bytes
from shiftproof.core.networks.state_dict import fitted
from shiftproof.core.networks.uploaded import wrapped
from shiftproof.core.training.loop import train
from shiftproof.core.training.splits import TrainingSplits
from support.devices import DEVICE, DeviceTest, digits, recipe_for
from support.graphs import export

SIDE, CLASSES = 16, tuple("0123456789")
CARD = ModelCard("", CLASSES, SIDE, mean=(0.4, 0.5, 0.6), std=(0.2, 0.25, 0.3))


def exported(network, folder, batch=1):
    return export(network, folder / "net.onnx", (batch, 3, SIDE, SIDE), dynamo=False)


def chain():
    layers = nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(4)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, len(CLASSES)))


def onnx_chain(folder):
    """It runs without vmap."""
    return exported(chain(), folder)


def onnx_probabilities_in_fixed_batches(folder):
    return exported(chain().append(nn.Softmax(dim=1)), folder, batch=3)


def onnx_transformer(folder):
    """Its graph makes constants and reads shapes as it runs."""
    network = VisionTransformer(SIDE, 8, 1, 2, 16, 32, num_classes=len(CLASSES))
    nn.init.normal_(network.heads.head.weight)
    return exported(network, folder)


def timm_folder(folder):
    network = timm.create_model("test_vit", num_classes=len(CLASSES), img_size=SIDE, depth=1)
    network.pretrained_cfg |= {"input_size": (3, SIDE, SIDE)}
    save_for_hf(network, folder / "net", None, {"img_size": SIDE, "depth": 1}, True)
    return folder / "net"


def transformers_folder(folder):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": SIDE, "patch_size": 8}
    depth = {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.3}
    config = transformers.ViTConfig(**sizes, **depth, num_labels=len(CLASSES))
    transformers.ViTForImageClassification(config).save_pretrained(folder / "net")
    return folder / "net"


def stored(path):
    """Return the file that a worker keeps of an upload."""
    if path.is_dir():
        path = Path(shutil.make_archive(path, "zip", path))
    name, saved, _ = read_saved_model(path)
    return check_external(name, saved, CARD)[1]


class Formats(DeviceTest):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def assert_answers_as_on_cpu(self, content):
        images, labels = torch.rand(5, 3, SIDE, SIDE), torch.arange(5)

        def answers(device):
            with frozen_model(network_from_bytes(content).to(device), 0) as model:
                plain = logits_and_gradient(model, images.to(device), labels.to(device))
                softness = torch.full([5], 0.1, device=device)
                soft = logits_and_gradient(
                    model, images.to(device), labels.to(device), None, softness
                )
            return [each.cpu() / each.cpu().abs().max() for each in (*plain, *soft)]

        self.assert_alike(answers(DEVICE), answers("cpu"), on_gpu=1e-3)

    def assert_measured_and_trained_on(self, save):
        content = stored(save(self.folder))
        self.assert_answers_as_on_cpu(content)
        start = wrapped(content, 1, SIDE, len(CLASSES))
        before = [each.detach().clone() for each in start.featurizer.parameters()]
        recipe = recipe_for("at", 2, batch_size=2)
        data = replace(TrainingSplits.of(recipe, digits()), validation=[digits().scored("0")])
        network = train(recipe, data, DEVICE, start=start).network
        after = network_from_bytes(network.to_checked_bytes()).featurizer.parameters()
        assert not all(map(torch.equal, before, after))

    def test_an_onnx_chain(self):
        assert free_batch(onnx.load(onnx_chain(self.folder)))
        self.assert_measured_and_trained_on(onnx_chain)

    def test_onnx_probabilities_in_fixed_batches(self):
        self.assert_measured_and_trained_on(onnx_probabilities_in_fixed_batches)

    def test_an_onnx_transformer(self):
        self.assert_measured_and_trained_on(onnx_transformer)

    def test_a_timm_folder(self):
        self.assert_measured_and_trained_on(timm_folder)

    def test_a_transformers_folder(self):
        self.assert_measured_and_trained_on(transformers_folder)

    def test_a_state_dict(self):
        path = self.folder / "net.pt"
        torch.save(
            timm.create_model(
                "test_resnet", num_classes=len(CLASSES), zero_init_last=False
            ).state_dict(),
            path,
        )
        network = fitted(read_weights(path), replace(CARD, backbone="timm:test_resnet"))
        self.assert_answers_as_on_cpu(network.to_checked_bytes())
