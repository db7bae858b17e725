"""Training on a second device. These need only unittest and `core`, so `check.py` can run them."""

import unittest
import warnings
from dataclasses import replace
from itertools import product
from unittest.mock import patch

import torch
from torch import nn

from shiftproof.core import evaluate
from shiftproof.core.catalogue.algorithms import ALGORITHMS
from shiftproof.core.catalogue.configs import AUGMENTATIONS, FLOAT32, SHIFT
from shiftproof.core.catalogue.recipes import tuned_hparams, tuned_recipe
from shiftproof.core.catalogue.smoothings import SMOOTHINGS
from shiftproof.core.checkpointing import Checkpointer, pack, unpack
from shiftproof.core.chunks import Chunker, is_out_of_memory
from shiftproof.core.datasets.augmentation import augment, draw
from shiftproof.core.networks.classifier import Blueprint, Classifier
from shiftproof.core.speed import autotune
from shiftproof.core.speed.conv_fusion import frozen_weights, fused_convolutions
from shiftproof.core.training import collapse
from shiftproof.core.training.loop import train
from shiftproof.core.training.splits import TrainingSplits
from shiftproof.core.training.step import TrainingStep
from shiftproof.core.training.validation import validate
from support.devices import (
    CPU,
    DEVICE,
    IS_GPU,
    DeviceTest,
    digits,
    noise_trained,
    recipe_for,
    target,
)

TUNED = {
    **{"recipe": "tuned", "optimiser": "adamw", "schedule": "linear", "averaging": 0.9},
    **{"balanced": True, "head_lr_factor": 3, "label_smoothing": 0.1, "augment": (SHIFT,)},
}


class Kept(Checkpointer):
    """Holds on to the first checkpoint that it is offered after step 0."""

    def __init__(self):
        self.offered = []

    def recall(self):
        return unpack(self.offered[1]) if self.offered else None

    def reached(self, state, *, milestone=False):
        if milestone:
            self.offered.append(pack(state()))


def brief(algorithm, tuned=False, **changes):
    """Return a training of five steps, in which each guard, warm-up and turn comes round."""
    entry = ALGORITHMS[algorithm]
    noise = {"sigma": 0.25, "smoothing": "pixel"} if entry.needs_noise else {}
    small = {"checkpoint_every": 2, "batch_size": 4, "precision": FLOAT32}
    recipe = recipe_for(algorithm, 5, **small | noise | (TUNED if tuned else {}) | changes)
    early = {f"{algorithm}_penalty_anneal_iters": 3, "d_steps_per_g_step": 1, "guard_every": 2}
    hparams = {name: early.get(name, value) for name, value in recipe.hparams.items()}
    if tuned:
        own = tuned_recipe(recipe.backbone, None, robust=entry.adversarial, own_start=False)
        hparams = tuned_hparams(entry, hparams, own, recipe.steps)
    return replace(recipe, hparams=hparams)


def few_of(recipe):
    """Return the recipe's splits, cut down to three small sources."""
    splits = TrainingSplits.of(recipe, digits())
    training = [each.sample(20) for each in splits.training[:3]]
    return replace(splits, training=training, validation=[splits.validation[0].sample(8)])


def trainer_of(recipe):
    return TrainingStep(recipe, few_of(recipe), DEVICE)


class Training(DeviceTest):
    def setUp(self):
        super().setUp()
        if not IS_GPU:
            self.enterContext(patch.object(collapse, "IMAGES", 1))

    def assert_trains_and_resumes(self, recipe):
        """Require the CPU's losses, and the same again from a checkpoint. Returns the curve."""
        data, kept = few_of(recipe), Kept()
        whole, resumed = (train(recipe, data, DEVICE, checkpointer=kept) for _ in range(2))
        found, again, expected = (
            [point.loss or 0.0 for point in each.curve]
            for each in (whole, resumed, train(recipe, data, CPU))
        )
        assert whole.network.head.weight.device.type == DEVICE.type
        self.assert_alike(found, expected, on_gpu=0.2)
        self.assert_alike(again, found, on_gpu=0.01)
        assert IS_GPU or resumed.network.to_bytes() == whole.network.to_bytes()
        return whole.curve

    def test_every_algorithm_trains_and_resumes_in_both_recipes(self):
        for name, tuned in product(ALGORITHMS.names, (False, True)):
            with self.subTest(name, tuned=tuned):
                self.assert_trains_and_resumes(brief(name, tuned))

    def test_every_option_trains_and_resumes(self):
        robust = {"selection_metric": "robust"}
        options = [
            {"norm": "l2", "epsilon": 0.5, "optimiser": "sgd", "schedule": "cosine"} | robust,
            {"tuned": True, "head_first": True, "resolution": 8} | robust,
            {"tuned": True, "backbone": "compact_cnn", "attack_in_train_mode": True},
            *({"smoothing": name, "sigma": 0.1} | robust for name in SMOOTHINGS.names),
        ]
        for changes in options:
            with self.subTest(**changes):
                self.assert_trains_and_resumes(brief("at", **changes))

    def test_the_penalties_that_are_off_by_default_train(self):
        for name, penalty in (("dann", "grad_penalty"), ("at", "frobenius")):
            recipe = brief(name)
            with self.subTest(penalty):
                self.assert_trains_and_resumes(
                    replace(recipe, hparams=recipe.hparams | {penalty: 0.01})
                )

    def test_a_collapse_is_repaired_across_a_checkpoint(self):
        with patch.object(collapse, "collapse_gap", lambda *_: 1.0):
            curve = self.assert_trains_and_resumes(brief("at", tuned=True))
        assert "catastrophic_overfitting" in curve[-1].warnings[0]

    def test_algorithms_learn(self):
        # Off a GPU, the tests above have shown that each takes the CPU's steps.
        names = ALGORITHMS.names if IS_GPU else ["erm"]
        recipes = [recipe_for(name, 150, sigma=0.1, smoothing="rotation") for name in names]
        single = recipe_for("at").hparams | {"attack_steps": 1}
        recipes.append(recipe_for("at", **TUNED, head_first=True, epsilon=0.02, hparams=single))
        for recipe in recipes:
            with self.subTest(recipe.algorithm, recipe=recipe.recipe):
                network = train(recipe, TrainingSplits.of(recipe, digits()), DEVICE).network
                assert (
                    evaluate(network, *target(100), epsilon=0, attacks=[]).accuracy["clean"] > 0.5
                )

    def test_validation_gives_the_cpus_score_when_its_chunks_are_halved(self):
        def too_large(_, given):
            if len(given[0]) > 30:
                raise torch.OutOfMemoryError

        def score(network):
            network.register_forward_pre_hook(too_large)
            return validate(network, digits().scored("30"), None, None, 0, lambda _: None)

        assert self.assert_as_on_cpu(score, noise_trained(), on_gpu=0.01) > 0.5

    def test_augmentation_gives_the_cpus_pixels(self):
        images, draws = torch.rand(16, 3, 64, 64), draw(16, 0, (*AUGMENTATIONS, SHIFT))
        found = augment(images.to(DEVICE), draws).cpu()
        self.assert_alike(found, augment(images, draws), on_gpu=1e-3)


class Speed(DeviceTest):
    def test_each_mode_takes_the_steps_of_float32(self):
        compilers = () if DEVICE.type == "mock" else autotune.COMPILED
        halved = [autotune.ComputeMode(autotune.BFLOAT16, each) for each in (None, *compilers)]
        losses = []
        for mode in (autotune.ComputeMode(), autotune.ComputeMode(autotune.TF32), *halved):
            trainer = trainer_of(recipe_for("at", precision=FLOAT32, steps=6))
            torch.manual_seed(0)
            # Its BatchNorm is folded for the attack, and live for the step.
            layers = [nn.Conv2d(1, 16, 4, 4), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten()]
            trainer.network.featurizer = nn.Sequential(*layers).to(DEVICE)
            with self.subTest(str(mode)), trainer.tuned():
                trainer.runner = autotune.ModeRunner(trainer.network.featurizer, mode)
                algorithm = trainer.new_algorithm()
                examples = trainer.steps.finished(0, trainer.steps[0], DEVICE)
                losses.append([float(trainer.step(algorithm, n, *examples)) for n in range(6)])
                assert trainer.runner.mode == mode
                torch.testing.assert_close(losses[-1], losses[0], rtol=0.1, atol=0)
        assert losses[2] != losses[0]

    def test_no_sound_precision_is_passed_over(self):
        for precision in (autotune.TF32, autotune.BFLOAT16):
            trainer = trainer_of(brief("at", backbone="compact_cnn"))
            before = trainer.network.to_bytes()
            with self.subTest(precision), patch.object(autotune, "_LEAST_GAIN", 0), trainer.tuned():
                trainer.choose_mode([precision])
                assert trainer.runner.mode.precision == precision
            assert trainer.network.to_bytes() == before

    def test_folding_fits_a_resnet(self):
        network = Classifier(Blueprint("resnet18", 3, 64, 7)).to(DEVICE)
        with (
            fused_convolutions(network, torch.rand(2, 3, 64, 64, device=DEVICE)),
            frozen_weights(network),
        ):
            norms = [each for each in network.modules() if isinstance(each, nn.BatchNorm2d)]
            assert [norm(marker := object()) is marker for norm in norms] == [True] * 20

    @unittest.skipUnless(IS_GPU, "needs CUDA itself")
    def test_a_chunk_that_overflows_the_gpu_is_halved(self):
        memory = torch.cuda.get_device_properties(DEVICE).total_memory

        def work(chunk):
            torch.empty(2 * memory * (len(chunk) > 2), dtype=torch.uint8, device=DEVICE)
            return len(chunk)

        with self.assertRaises(RuntimeError) as refused:  # noqa: PT027
            work(range(3))
        assert is_out_of_memory(refused.exception, for_certain=True)
        assert list(Chunker(4).map(work, torch.arange(4))) == [2, 2]

    @unittest.skipUnless(IS_GPU, "needs CUDA itself")
    def test_no_step_waits_for_the_device(self):
        self.addCleanup(torch.cuda.set_sync_debug_mode, "default")
        for name in ALGORITHMS.names:
            noise = {"sigma": 0.25, "smoothing": "pixel"} if ALGORITHMS[name].needs_noise else {}
            trainer = trainer_of(recipe_for(name, 4, **noise))
            with self.subTest(name), trainer.tuned():
                algorithm = trainer.new_algorithm()
                examples = trainer.steps.finished(0, trainer.steps[0], DEVICE)
                for number in range(2):
                    trainer.step(algorithm, number, *examples)
                with warnings.catch_warnings(record=True, action="always") as caught:
                    torch.cuda.set_sync_debug_mode("warn")
                    for number in range(2, 4):
                        trainer.step(algorithm, number, *examples)
                    torch.cuda.set_sync_debug_mode("default")
                assert not [
                    each for each in caught if "called a synchronizing" in str(each.message)
                ]
