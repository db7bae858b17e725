import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftproof.core.catalogue.algorithms import ALGORITHMS
from shiftproof.core.catalogue.configs import AttackSettings
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.spec.grid import Grid
from shiftproof.spec.schema import Spec
from support.samples import planned


def kinds(spec):
    return [
        (
            run.model.algorithm,
            run.model.epsilon,
            run.model.sigma,
            getattr(run.measure, "epsilon", None),
        )
        for run in planned({"dataset": "rotated_mnist", "held_out": 30} | spec).runs
    ]


def test_a_sigma_adds_a_certified_twin():
    assert kinds({"algorithm": "at", "sigma": 0.25}) == [
        ("at", 0.1, None, 0.1),
        ("at", 0.1, 0.25, None),
    ]
    assert kinds({"sigma": 0.25, "evaluate": {"attacks": []}}) == [("erm", None, 0.25, None)]


def test_erm_has_one_model_for_every_epsilon_unless_selection_attacks():
    assert kinds({"epsilon": [0.1, 0.2], "sigma": 0.5}) == [
        ("erm", None, None, 0.1),
        ("erm", None, None, 0.2),
        ("erm", None, 0.5, None),
    ]
    assert kinds({"search": {"metric": "robust"}}) == [("erm", 0.1, None, 0.1)]


def test_equal_values_make_one_run_and_near_ones_two():
    assert len(kinds({"epsilon": ["8/255", 8 / 255], "algorithm": ["ERM", "erm"]})) == 1
    assert len(kinds({"epsilon": ["8/255", 0.031]})) == 2


def test_the_published_defaults_are_filled_in():
    assert planned({"dataset": "PACS", "algorithm": "at", "sigma": 0.25}).spec == {
        "dataset": "pacs",
        "held_out": "all",
        "algorithm": "at",
        "epsilon": 4 / 255,
        "norm": "linf",
        "sigma": 0.25,
        "smoothing": "pixel",
        "backbone": "resnet50",
        "seed": 0,
        "protocol": "separate",
        "exclude": [],
        "train": {
            "steps": 8000,
            "batch_size": 32,
            "image_size": 224,
            "weights": "tv_in1k",
            "checkpoint_every": 300,
            "augment": "published",
            "precision": "auto",
            "hparams": {
                "lr": 5e-5,
                "weight_decay": 0,
                "dropout": 0,
                "attack_steps": 10,
                "attack_step_size": 0.25,
                "epsilon_warmup": 0,
                "frobenius": 0,
            },
        },
        "search": {
            "draws": 1,
            "selection": "source_validation",
            "metric": "robust",
            "max_examples": None,
            "halving": False,
        },
        "evaluate": {
            "attacks": ["fgsm", "pgd", "autoattack"],
            "epsilons": [],
            "max_examples": None,
            "max_source_examples": None,
        },
        "certify": {
            "samples": 100_000,
            "alpha": 0.001,
            "radii": [0, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75],
            "method": "sequential",
            "max_examples": 500,
        },
        "name": None,
        "tags": [],
        "priority": 0,
    }


def test_each_run_of_a_mixed_grid_gets_its_own_defaults():
    grid = {"algorithm": ["erm", "at"], "train": {"hparams": {"attack_steps": "3"}}}
    erm, at = (
        run.model for run in planned({"dataset": "rotated_mnist", "held_out": 0} | grid).runs
    )
    assert (erm.steps, erm.selection_metric, erm.hparams.get("attack_steps")) == (
        5001,
        "clean",
        None,
    )
    assert (at.steps, at.selection_metric, at.hparams["attack_steps"]) == (8000, "robust", 3)
    assert (erm.backbone, erm.batch_size, erm.hparams["lr"]) == ("mnist_cnn", 64, 1e-3)


@pytest.mark.parametrize(("weights", "expected"), [("A1-in1k", "a1_in1k"), (None, None)])
def test_weights_go_to_the_backbones_that_have_them(weights, expected):
    grid = {"backbone": ["small_cnn", "resnet18"], "train": {"weights": weights}}
    runs = planned({"dataset": "pacs", "held_out": "s"} | grid).runs
    assert [run.model.weights for run in runs] == [None, expected]


def test_a_tag_goes_to_the_backbones_that_offer_a_choice():
    backbones = ["vit_base", "Timm:ResNet18", "timm:resnet18.tv_in1k", "resnet50"]
    spec = {"dataset": "pacs", "held_out": "s", "backbone": backbones}
    for weights, expected in [
        ("published", "default tv_in1k tv_in1k"),
        ("a1_in1k", "a1_in1k tv_in1k a1_in1k"),
    ]:
        runs = planned(spec | {"train": {"weights": weights}}).runs
        assert [run.model.weights for run in runs] == ["google", *expected.split()]
    assert runs[1].model.backbone == "timm:resnet18"


def test_each_dataset_of_a_grid_keeps_its_own_domains_and_defaults():
    runs = planned({"dataset": ["rotated_mnist", "vlcs", "pacs"], "held_out": [0, "C"]}).runs
    assert [(r.model.held_out, r.model.backbone, r.measure.epsilon) for r in runs] == [
        ("0", "mnist_cnn", 0.1),
        ("Caltech101", "resnet50", 4 / 255),
        ("cartoon", "resnet50", 4 / 255),
    ]


def test_an_exclusion_drops_the_runs_that_match_all_its_fields():
    exclude = [{"algorithm": "at", "kind": "certified"}, {"algorithm": "erm", "epsilon": 0.2}]
    grid = {"algorithm": ["erm", "at"], "epsilon": [0.1, 0.2], "sigma": 0.5, "exclude": exclude}
    assert kinds(grid) == [
        ("erm", None, None, 0.1),
        ("erm", None, 0.5, None),
        ("at", 0.1, None, 0.1),
        ("at", 0.2, None, 0.2),
    ]


def some_of(*values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=3)


def is_consistent(spec):
    return (
        ("rotated_mnist" in spec["dataset"] or spec.get("held_out", "all") == "all")
        and ("sigma" in spec or "certify" not in spec)
        and not ("epsilon" in spec and spec.get("evaluate") == {"attacks": []})
    )


SPECS = st.fixed_dictionaries(
    {"dataset": st.sampled_from(["pacs", ["pacs", "vlcs"], ["rotated_mnist", "pacs"]])},
    optional={
        "held_out": st.sampled_from(["all", ["S", 0, "photo"], ["C", "30", "c"]]),
        "algorithm": some_of(*ALGORITHMS.names),
        "epsilon": some_of("2/255", 0.1, 0),
        "sigma": some_of(0.12, 0.5),
        "backbone": some_of(
            "small_cnn", "resnet18", "vit_base", "timm:vgg11", "timm:vgg11.tv_in1k"
        ),
        "seed": some_of(0, 1, 2**32 - 1),
        "train": st.sampled_from([{"weights": None}, {"steps": 7, "hparams": {"lr": "1e-3"}}]),
        "search": st.sampled_from(
            [{"metric": "clean"}, {"metric": "robust"}, {"draws": 2, "selection": "oracle"}]
        ),
        "protocol": st.sampled_from(["separate", "published"]),
        "evaluate": st.sampled_from([{"attacks": []}, {"attacks": "pgd"}]),
        "certify": st.sampled_from([{"samples": 100}, {"radii": [0.1, 0]}]),
    },
).filter(is_consistent)


@given(SPECS)
def test_the_stored_spec_plans_the_same_runs_again(spec):
    first = planned(spec)
    assert planned(first.spec) == first


@given(SPECS)
def test_runs_are_distinct_and_counted_before_they_are_made(spec):
    runs, parsed = planned(spec).runs, Spec.model_validate(spec)
    size = sum(Grid(parsed, DATASETS[name]).size() for name in parsed.dataset)
    assert len(set(map(repr, runs))) == len(runs) == size
    for run in runs:
        assert isinstance(run.measure, AttackSettings) == (run.model.sigma is None)
