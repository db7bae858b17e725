"""Tables, comparisons, figures, reports and pages of models that a spec names."""

import re
from statistics import fmean

import pytest
import safetensors.torch
import torch

from shiftproof.cli.output.tables import print_envelopes, print_results
from shiftproof.core.networks.classifier import Blueprint, Classifier
from shiftproof.reporting.figures import drawing
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.models import uploaded_models
from shiftproof.worker.pipeline.upload_check import inspect
from support.needs import one_database
from support.samples import quick_spec

pytestmark = one_database

ASKED = {
    "dataset": "rotated_digits",
    "evaluate": {"attacks": "fgsm", "epsilons": [0.05], "max_examples": 5},
    "certify": {"samples": 50, "max_examples": 2},
}


@pytest.fixture
def upload(api, settings, database):
    def add(name, backbone="small_cnn"):
        torch.manual_seed(len(name))
        content = safetensors.torch.save(
            {
                k: v.contiguous()
                for k, v in Classifier(Blueprint(backbone, 1, 28, 10)).state_dict().items()
            }
        )
        described = {"backbone": backbone, "classes": list("0123456789"), "image_size": 28}
        posted = api.post(
            "/models",
            content=content,
            params=described | {"name": name, "normalisation": "none", "channels": 1},
            headers={"Content-Type": "application/octet-stream"},
        )
        assert posted.status_code == 202, posted.text
        model_id = uploaded_models.claim(database, 60)
        inspect(settings, database, Artifacts(settings.artifacts_url), model_id)
        return model_id

    return add


def tables(api, **filters):
    return api.get("/tables", params=filters).json()["items"]


def test_a_model_whose_every_domain_is_a_target(api, upload, complete, capsys, monkeypatch):
    charts = []  # laying them out takes seconds, and is the same for every origin
    monkeypatch.setattr(drawing, "render", lambda chart, *_: charts.append(chart) or b"")
    upload("mine")
    experiment, rows = complete(ASKED | {"model": "mine", "sigma": [0.25, 0.5]})
    own = f"/experiments/{experiment['id']}"
    clean = {row["environment"]: row["value"] for row in rows if row["metric"] == "clean"}
    (table,) = tables(api, metric="clean")
    (line,) = table["lines"]
    assert (table["origin"], line["label"], "UPLOADED" in table["title"]) == (
        "uploaded",
        "mine",
        True,
    )
    assert {name: cell["target"]["mean"] for name, cell in line["cells"].items()} == clean
    assert line["average"]["target"]["mean"] == pytest.approx(fmean(clean.values()))
    assert line["average"]["source"] is None

    drawn = [each["name"] for each in api.get(f"{own}/figures").json()["items"]]
    assert set(drawn) - {"gallery"} == {"epsilon", "tradeoff", "certified", "classes"}
    report = api.get(f"{own}/report").text
    assert len(re.findall(r'verdict">There is no source.* of (\d+) results', report)) == 2
    (points,) = next(each for each in charts if "Clean" in each.panels[0].x_label).panels[0].traces
    assert dict(zip(points.tags, points.x, strict=True)) == {k: 100 * v for k, v in clean.items()}
    assert "of 6 results. The model is UPLOADED" in report
    for page in (
        "/",
        f"/ui{own}",
        f"/ui{own}/runs",
        "/ui/results",
        f"/ui/runs/{rows[0]['run_id']}",
    ):
        assert not re.search(r"\bNone\b(?! of)", text := api.get(page).text), page
        assert "mine" in text, page

    print_results([row for row in rows if row["sigma"] is None and row["epsilon"] != 0.05])
    printed = capsys.readouterr().out
    assert (printed.count("mine"), printed.count("target "), printed.count("uploaded")) == (1, 7, 1)
    print_envelopes(api.get(f"{own}/certificates").json()["items"])
    assert capsys.readouterr().out.count("Envelope") == 6


def test_two_models_with_sources_are_compared_and_never_pooled(api, upload, complete):
    ids = [upload("a"), upload("other", "mnist_cnn"), upload("bb")]
    asked = ASKED | {
        "held_out": 75,
        "certify": None,
        "evaluate": {"attacks": [], "max_examples": 4},
    }
    first, second, _ = (complete(asked | {"model": each})[1] for each in ids)
    found = tables(api, metric="clean")
    assert [[line["label"] for line in each["lines"]] for each in found] == [["other"], ["a", "bb"]]
    sources = [r["value"] for r in first if (r["role"], r["metric"]) == ("source", "clean")]
    source = found[1]["lines"][0]["cells"]["75"]["source"]
    assert (source["mean"], source["n"]) == (pytest.approx(fmean(sources)), 20)

    filters = {"model_id": ids[:2], "environment": 75, "metric": "clean"}
    (compared,) = api.get("/comparisons", params=filters).json()["items"]
    one, other = (
        next(r["value"] for r in rows if (r["environment"], r["metric"]) == ("75", "clean"))
        for rows in (first, second)
    )
    assert (compared["first"]["label"], compared["second"]["label"]) == ("a", "other")
    assert compared["difference"] == pytest.approx(one - other)


def test_a_model_certified_as_it_is_does_not_pass_for_its_noisy_twin(api, complete):
    experiment, _ = complete(
        quick_spec(train={"steps": 2}, sigma=0.25, evaluate={"attacks": "fgsm"})
    )
    asked = {"dataset": "rotated_digits", "sigma": 0.25, "evaluate": {"attacks": []}}
    asked |= {
        "model": experiment["runs"][0]["model_id"],
        "certify": quick_spec(sigma=0.25)["certify"],
    }
    given, _ = complete(asked)
    (table,) = tables(api, metric="certified", radius=0)
    assert [line["label"] for line in table["lines"]] == ["erm", "erm (trained with no noise)"]
    figures = api.get(f"/experiments/{given['id']}/figures", params={"sigma": 0.5}).json()
    assert figures["items"] == []
    figures = api.get(f"/experiments/{given['id']}/figures", params={"sigma": 0.25}).json()
    assert "certified" in [each["name"] for each in figures["items"]]
