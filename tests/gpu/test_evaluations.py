"""Every kind of evaluation on a second device, against the CPU or against a known answer."""

from functools import partial
from itertools import product
from unittest.mock import patch

import torch
from pyautoattack import AutoAttack
from torch import nn

from shiftproof.core import certify, corrupt, evaluate, min_distance
from shiftproof.core.attacks.cascade import attack_examples
from shiftproof.core.attacks.min_distance import min_distances
from shiftproof.core.catalogue.attacks import ATTACKS, NORMS
from shiftproof.core.catalogue.configs import AttackSettings
from shiftproof.core.catalogue.corruptions import CORRUPTIONS
from shiftproof.core.catalogue.smoothings import METHODS, SMOOTHINGS
from shiftproof.core.checkpointing import Checkpointer, pack, unpack
from shiftproof.core.distances.discrepancy import discrepancy
from shiftproof.core.distances.features import Pool, moments_of
from shiftproof.core.distances.frechet import frechet_distance
from shiftproof.core.errors import InputError
from shiftproof.core.progress import no_progress
from support.devices import DEVICE, IS_GPU, DeviceTest, digits, noise_trained, target

# Enough for a GPU's other random draws to move a share by less than the tolerance.
COUNT, SHARE = (40 if IS_GPU else 8), 0.1
EPSILONS = {"linf": 0.05, "l2": 0.6}


def linear_problem(norm):
    """Return a linear model on the device, images, labels, and each one's exact distance."""
    layer, images = nn.Linear(36, 2), 0.4 + 0.2 * torch.rand(12, 1, 6, 6)
    with torch.no_grad():
        layer.bias.copy_(-0.5 * layer.weight.sum(dim=1))
        logits = layer(images.flatten(1))
        slope = (layer.weight[0] - layer.weight[1]).norm(p=1 if norm == "linf" else 2)
    model = nn.Sequential(nn.Flatten(), layer).to(DEVICE)
    return model, images, logits.argmax(dim=1), logits.diff().abs()[:, 0] / slope


class Rounding(nn.Module):
    """Masks the gradient."""

    def forward(self, images):
        return (16 * images).round() / 16


class Noisy(nn.Module):
    def forward(self, images):
        return images + 0.01 * torch.randn_like(images)


class Detaching(nn.Module):
    def forward(self, images):
        return images.detach()


class Centring(nn.Module):
    """Mixes the images of a batch."""

    def forward(self, images):
        return images - images.mean(dim=0) + 0.5


class Last(Checkpointer):
    content = None

    def recall(self):
        return self.content and unpack(self.content)

    def reached(self, state, *, milestone=False):
        self.content = pack(state())


def brief_autoattack(*given, **named):
    suite = AutoAttack(*given, **named)
    suite.square.n_queries, suite.fab.n_iter = 20, 3
    suite.apgd.n_iter = suite.apgd_targeted.n_iter = 5
    return suite


class Attacks(DeviceTest):
    def setUp(self):
        """Cut the budgets short. Every stage still runs."""
        super().setUp()
        for module, changes in {
            "autoattack": {"AutoAttack": brief_autoattack},
            "gradient_masking": {"QUERIES": 20},
            "random_search": {"_QUERIES": 20},
            "min_distance": {"_QUERIES": 20, "_MORE_QUERIES": 20},
        }.items():
            self.enterContext(patch.multiple(f"shiftproof.core.attacks.{module}", **changes))

    def test_each_attack_gives_the_cpus_figure(self):
        def figures(network, norm):
            asked = {"epsilon": EPSILONS[norm], "norm": norm, "attacks": ATTACKS.names}
            return evaluate(network, *target(COUNT), **asked).accuracy

        for norm in NORMS:
            with self.subTest(norm):
                measure = partial(figures, norm=norm)
                found = self.assert_as_on_cpu(measure, noise_trained(), on_gpu=SHARE)
                # Some survive, so every stage has had work.
                assert 0 < found["autoattack"] < found["clean"]

    def test_no_attack_overstates_a_linear_model(self):
        for norm in NORMS:
            model, images, labels, exact = linear_problem(norm)
            epsilon = float(exact.quantile(0.5))
            with self.subTest(norm):
                asked = {"epsilon": epsilon, "norm": norm, "attacks": ["fast", "autoattack"]}
                report = evaluate(model, images.to(DEVICE), labels.to(DEVICE), **asked)
                for name in asked["attacks"]:
                    assert report.robust[name].tolist() == (exact > epsilon).tolist()
                answers = model(report.adversarial.to(DEVICE)).argmax(dim=1).cpu()
                assert (answers == labels).tolist() == (exact > epsilon).tolist()

    def test_a_masked_or_random_model_is_flagged_and_still_broken(self):
        for defence, attack in ((Rounding(), "fast"), (Detaching(), "pgd"), (Noisy(), "pgd")):
            model, images, labels, exact = linear_problem("linf")
            defended, epsilon = nn.Sequential(defence, model), float(exact.quantile(0.9))
            with self.subTest(type(defence).__name__):
                report = evaluate(defended, images, labels, epsilon=epsilon, attacks=[attack])
                assert report.warnings
                assert report.accuracy[attack] < report.accuracy["clean"]

    def test_a_model_that_mixes_its_batch_is_refused(self):
        model, images, labels, _ = linear_problem("linf")
        with self.assertRaisesRegex(InputError, "batch"):  # noqa: PT027
            evaluate(nn.Sequential(Centring(), model), images, labels, epsilon=0.01)

    def test_the_services_attacks_see_through_a_masked_gradient(self):
        """The service has none of the library's ways round it."""
        model, images, labels, exact = linear_problem("linf")
        masked, settings = nn.Sequential(Rounding(), model), AttackSettings(("fast",), 0.2, "linf")
        attacked = attack_examples(masked, images, labels, settings, 0)
        assert attacked.warnings
        assert attacked.robust["fast"].sum() < attacked.robust["clean"].sum()
        nearest = min_distances(masked, images[:3], labels[:3], "linf", 0)
        assert (nearest.distance < exact[:3] + 0.2).all()

    def test_an_attack_and_its_gallery_come_back_from_a_checkpoint(self):
        model, images, labels, exact = linear_problem("linf")
        given = (
            model,
            images,
            labels,
            AttackSettings(("pgd",), float(exact.quantile(0.5)), "linf"),
            0,
        )
        kept = {"checkpointer": Last(), "with_gallery": True}
        first, resumed = (attack_examples(*given, **kept) for _ in range(2))
        assert first.fooled_by
        torch.testing.assert_close((resumed.robust, resumed.gallery), (first.robust, first.gallery))

    def test_minimum_distances_are_a_linear_models_own(self):
        for norm in NORMS:
            model, images, labels, exact = linear_problem(norm)
            with self.subTest(norm):
                found = min_distance(model, images.to(DEVICE), labels, norm=norm).distance
                torch.testing.assert_close(found.float(), exact, rtol=0.02, atol=1e-5)

    def test_minimum_distances_are_the_cpus(self):
        def mean_distance(network):
            return float(min_distance(network, *target(COUNT // 2), norm="l2").distance.mean())

        assert self.assert_as_on_cpu(mean_distance, noise_trained(), on_gpu=0.05) > 0


class Certificates(DeviceTest):
    def test_each_smoothing_gives_the_cpus_figures(self):
        def figures(network, **asked):
            radii = [0, 0.05]
            return certify(network, *target(COUNT), radii=radii, samples=200, **asked).accuracy

        for smoothing, method in product(SMOOTHINGS.names, METHODS):
            with self.subTest(smoothing, method=method):
                measure = partial(figures, sigma=0.1, smoothing=smoothing, method=method)
                assert self.assert_as_on_cpu(measure, noise_trained(), on_gpu=SHARE)[0] > 0

    def test_a_linear_model_is_neither_certified_nor_broken_past_its_boundary(self):
        model, images, labels, exact = linear_problem("l2")
        near = float(exact.quantile(0.5))
        asked = {"sigma": near, "radii": [near], "samples": 1000, "method": "fixed"}
        report = certify(model, images.to(DEVICE), labels, **asked, attack=True)
        assert report.radius.max() > 0
        assert (report.radius <= exact).all()
        assert report.accuracy[near] <= 0.5 <= report.upper_bound[near] < 1


class Corruptions(DeviceTest):
    def test_each_corruption_is_the_cpus(self):
        for name, channels in product(CORRUPTIONS.names, (1, 3)):
            images = torch.rand(64, channels, 16, 16)
            with self.subTest(name, channels=channels):
                found, expected = corrupt(images.to(DEVICE), name, 3), corrupt(images, name, 3)
                assert found.device.type == DEVICE.type
                if IS_GPU:  # its draws differ, so only the size of the change can agree
                    found, expected = ((x.cpu() - images).abs().mean() for x in (found, expected))
                self.assert_alike(found.cpu(), expected, on_gpu=0.03)


class Distances(DeviceTest):
    def setUp(self):
        super().setUp()
        self.splits = [digits().scored(name).sample(40) for name in ("0", "30")]

    def test_the_frechet_distance_is_the_cpus(self):
        def distance(network):
            source, other = (moments_of(network, each, no_progress) for each in self.splits)
            return frechet_distance(source, source + other)

        assert self.assert_as_on_cpu(distance, noise_trained().featurizer, on_gpu=0.01) > 0

    def test_the_discrepancy_is_the_cpus(self):
        def errors(network):
            sides = (Pool.shuffled([each], 0) for each in self.splits)
            return discrepancy(network, *sides, (0.01, "linf"), 0, no_progress).errors

        found = self.assert_as_on_cpu(errors, noise_trained().featurizer, on_gpu=2 * SHARE)
        assert found["sources_only"][0] < found["sources_only"][1]
