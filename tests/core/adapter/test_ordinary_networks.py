"""The checks raise no alarm on ordinary networks, change none of their figures, and cost little."""

import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

from shiftproof.benchmarks.methods import zoo
from shiftproof.benchmarks.methods.bench import Bench, metered
from shiftproof.core import certify, evaluate
from shiftproof.core.attacks.cascade import attack_examples
from shiftproof.core.catalogue.configs import AttackSettings, CertificateSettings
from shiftproof.core.certification.certifier import certify_examples
from support.plain import IMAGES, LABELS, Calling, attacked, net
from support.samples import Wrapped


def assert_as_the_service_measures(model, images, epsilon, logits=lambda output: output):
    bare = Wrapped(model, after=logits).eval()
    labels, expected = bare(images).argmax(dim=1), images.clone()
    settings = AttackSettings(("fgsm",), epsilon, "linf")
    outcome = attack_examples(bare, images, labels, settings, 0, adversarial=expected)
    report = evaluate(model.train(), images, labels, epsilon=epsilon, attacks="fgsm")
    assert (report.warnings, report.details) == (outcome.warnings, outcome.details)
    assert torch.equal(report.adversarial, expected)
    return report


@pytest.mark.parametrize("seed", range(8))
def test_small_networks_with_kinks(seed):
    torch.manual_seed(seed)
    blocks = [
        nn.Sequential(nn.Conv2d(width, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), pool)
        for width, pool in [
            (3, nn.MaxPool2d(2)),
            *seed * [(8, nn.Identity())],
            (8, nn.MaxPool2d(2)),
        ]
    ]
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Dropout(), nn.Linear(32, 2 + seed % 3))
    assert_as_the_service_measures(model, IMAGES.round(), 0.1)


@pytest.mark.parametrize("name", ["resnet18", "googlenet", "mobilenet_v3_small"])
@pytest.mark.filterwarnings("ignore:The default weight initialization")
def test_torchvisions_networks(name):
    torch.manual_seed(0)
    model, images = torchvision.models.get_model(name, num_classes=5), torch.rand(6, 3, 32, 32)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    model(torch.rand(32, 3, 32, 32))  # statistics that fit, as after training
    assert assert_as_the_service_measures(model, images, 0.01).accuracy["fgsm"] < 1


@pytest.mark.parametrize(
    "name", ["test_vit", "test_convnext", "test_nfnet", "test_efficientnet_gn"]
)
def test_timms_networks(name):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=5, **({"img_size": 32} if "vit" in name else {}))
    assert assert_as_the_service_measures(model, torch.rand(6, 3, 32, 32), 0.01).warnings == []


@pytest.mark.parametrize("return_dict", [True, False])
def test_a_vit_from_transformers(return_dict):
    from transformers import ViTConfig, ViTForImageClassification

    torch.manual_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 4}
    config = ViTConfig(**shape, intermediate_size=64, image_size=8, output_hidden_states=True)
    vit = ViTForImageClassification(config)
    model = vit if return_dict else Calling(lambda self, x: self.vit(x, return_dict=False), vit=vit)
    assert (
        assert_as_the_service_measures(model, IMAGES, 0.1, lambda out: out[0]).accuracy["fgsm"] < 1
    )


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_quantised_networks_rounding_is_not_dependence_on_the_batch(seed):
    torch.manual_seed(seed)
    layers = nn.Sequential(nn.Flatten(), nn.Linear(192, 32), nn.ReLU(), nn.Linear(32, 2 + seed))
    model, images = torch.ao.quantization.quantize_dynamic(layers, {nn.Linear}), IMAGES[: 1 + seed]
    labels = model(images).argmax(dim=1)
    settings = CertificateSettings(0.5, "pixel", 50, 0.001, (0,), "sequential")
    report = certify(model, images, labels, sigma=0.5, samples=50, radii=0)
    assert torch.equal(report.radius, certify_examples(model, images, labels, settings, 0).radius)


def test_a_recurrent_network():
    torch.manual_seed(0)
    model = Calling(
        lambda self, x: self.head(self.lstm(x.flatten(2))[0][:, -1]),
        lstm=nn.LSTM(64, 16, batch_first=True),
        head=nn.Linear(16, 3),
    )
    assert assert_as_the_service_measures(model, IMAGES, 0.1).accuracy["fgsm"] < 1


@pytest.mark.parametrize(
    "name", ["wong2018_convex_linf0.1", "wong2020_fgsm_linf0.3", "trades_smallcnn_linf0.3"]
)
def test_robust_networks_for_mnist(name, real_data, tmp_path):
    bench = Bench(real_data, tmp_path, False, (), print)
    model, images, _, epsilon, _ = zoo.published(bench, name, 100)
    for part in images.split(20):
        assert assert_as_the_service_measures(model, part, epsilon).accuracy["fgsm"] > 0.7


def test_a_robust_network_for_cifar(real_data):
    layers = nn.Sequential(
        *(nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(2048, 100), nn.ReLU(), nn.Linear(100, 10)),
    )
    load = safetensors.torch.load_file
    layers.load_state_dict(load(real_data / "models/cifar_cnn_a_adv.safetensors"))
    normalise = torchvision.transforms.Normalize((125.3, 123.0, 113.9), (63.0, 62.1, 66.7))
    model, data = (
        Wrapped(layers, lambda x: normalise(255 * x)),
        load(real_data / "cifar200.safetensors"),
    )
    report = evaluate(model, data["images"] / 255, data["labels"], epsilon="2/255", attacks="pgd")
    # Dathathri et al. (2020): 140 are right, and at least 48.5 % are proved robust.
    assert (report.accuracy["clean"], report.warnings) == (0.7, [])
    assert 0.485 <= report.accuracy["pgd"] <= 0.53


def test_the_checks_cost_as_much_as_pgd_on_a_few_images():
    model = net()
    with metered(model) as bare:
        attack_examples(model, IMAGES, LABELS, AttackSettings(("pgd",), 0.02, "linf"), 0)
    with metered(model) as checked:
        attacked(model)
    assert 0 < checked.passes - bare.passes < 200
