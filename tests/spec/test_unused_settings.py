import pytest

from shiftproof.core.errors import InputError
from support.needs import one_database
from support.samples import planned

DIGITS = {"dataset": "rotated_digits", "held_out": "30"}
NO_ATTACK = {"evaluate": {"attacks": []}}


@one_database
def test_samples_without_sigma_are_a_422(api):
    answer = api.post("/experiments", json=DIGITS | {"certify": {"samples": 1000}})
    (error,) = answer.json()["errors"]
    assert (answer.status_code, error["field"]) == (422, "certify.samples")
    assert "Add sigma" in error["message"]


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"certify": {"samples": 100_000}}, "certify.samples"),
        ({"certify": {"radii": [0.5]}}, "certify.radii"),
        ({"smoothing": "rotation"}, "smoothing"),
        ({"sigma": 0.25, "exclude": [{"kind": "certified"}]}, "sigma"),
        ({"sigma": 0.25, "evaluate": {"attacks": [], "max_examples": 9}}, "evaluate.max_examples"),
        (NO_ATTACK | {"epsilon": 0.3}, "epsilon"),
        (NO_ATTACK | {"epsilon": 0.1, "norm": "l2"}, "norm"),
        ({"distances": {"metrics": "d_avg", "features": "trained"}}, "distances.features"),
        ({"distances": {"metrics": "d_avg", "max_examples": 9}}, "distances.max_examples"),
        ({"train": {"augment": "hue"}}, "train.augment"),
        (
            {"algorithm": ["erm", "irm"], "exclude": [{"algorithm": "irm"}]}
            | {"train": {"hparams": {"irm_lambda": 10}}},
            "train.hparams.irm_lambda",
        ),
    ],
)
def test_a_setting_with_no_effect_is_refused(changes, field):
    with pytest.raises(InputError) as refused:
        planned(DIGITS | changes)
    assert refused.value.field == field


@pytest.mark.parametrize(
    "changes",
    [
        {},
        NO_ATTACK,
        NO_ATTACK | {"sigma": 0.25, "certify": {"samples": 1000}},
        NO_ATTACK | {"algorithm": "at", "epsilon": 0.3},
        NO_ATTACK | {"epsilon": 0.3, "distances": {"metrics": "discrepancy"}},
        {"distances": {"metrics": "d_avg"}},
        {"train": {"augment": ["flip", "crop"]}, "protocol": "published"},
    ],
)
def test_one_with_an_effect_is_taken_and_so_is_its_stored_spec(changes):
    first = planned(DIGITS | changes)
    assert planned(first.spec) == first
