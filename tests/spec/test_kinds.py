"""The manual's kind of evaluation, added from outside the package."""

import json
import re
import sys
import tomllib

import pytest
import yaml

from shiftproof.core.catalogue import plugins
from shiftproof.spec.kinds.registry import KINDS, kind_of
from support.needs import one_database
from support.plugins import install, with_site
from support.processes import ROOT
from support.samples import planned, quick_spec

MANUAL = (ROOT / "docs/how-to/new-evaluation.md").read_text()
SOURCE, PROJECT, SPEC = re.findall(r"```\w+\n(.+?)```", MANUAL, re.DOTALL)
POINTS = tomllib.loads(PROJECT)["project"]["entry-points"]


@pytest.fixture
def installed(tmp_path_factory, monkeypatch):
    """Start afresh with this source as the plug-in, or with none."""

    def restart(source=SOURCE):
        site = tmp_path_factory.mktemp("site")
        if source:
            install(site, "dimming", POINTS, {"__init__": source})
        monkeypatch.setattr(sys, "path", [str(site), *path])
        monkeypatch.setattr(plugins, "installation", plugins.Installation())
        sys.modules.pop("dimming", None)
        return site

    path = list(sys.path)
    yield restart
    sys.modules.pop("dimming", None)


def asking(options, **fields):
    return yaml.safe_load(SPEC) | {"evaluate": {"attacks": [], "dimming": options}} | fields


def values(rows, metric):
    return [row["value"] for row in rows if row["metric"] == metric]


@pytest.mark.slow
def test_it_runs_from_the_command_and_is_judged_by_require(commands, installed):
    site = with_site(installed())

    def run(*options):
        return commands.run("run", "-", *options, stdin=SPEC, PYTHONPATH=site)

    done = run("--require", "target.dimmed>=0.5", "--require", "source.dimmed.balanced>0.99")
    assert done.returncode == 3, done.stderr
    assert "Met by 1 figure: target.dimmed>=0.5" in done.stdout + done.stderr
    assert "Not met: source.dimmed.balanced>0.99" in done.stdout + done.stderr
    assert "accuracy on dimmed images\ndimming, factor 0.9\n" in done.stdout
    assert len(values(json.loads(run("--json").stdout), "dimmed")) == 6
    script = "import sys, dimming; print('torch' in sys.modules)"
    assert commands.run("-c", script, program=sys.executable, PYTHONPATH=site).stdout == "False\n"


@one_database
def test_its_rows_tables_pages_and_reuse(installed, complete, api):
    installed()
    experiment, rows = complete(asking({"Factor": "1"}))
    assert values(rows, "dimmed") == values(rows, "clean") != []
    (listed,) = api.get("/results?metric=Dimmed&role=target").json()["items"]
    assert listed["ci_low"] < listed["value"] < listed["ci_high"]
    assert "dimming, factor 1.0" in api.get(f"/ui/experiments/{experiment['id']}/runs").text
    page = api.get(f"/ui/experiments/{experiment['id']}?metric=dimmed").text
    assert "accuracy on dimmed images (%)" in page
    assert api.get(f"/experiments/{experiment['id']}/report").status_code == 200

    again = api.post("/experiments?dry_run=true", json=experiment["spec"]).json()
    assert (again["spec"], len(again["runs"][1]["measured"])) == (experiment["spec"], 6)
    dark, _ = complete(asking({"factor": 0}))
    assert all(run["reused"] for run in dark["runs"])
    (table,) = api.get("/tables?metric=dimmed").json()["items"]
    means = {line["label"]: line["cells"]["30"]["target"]["mean"] for line in table["lines"]}
    assert means["erm (factor 1)"] == listed["value"] > 0.5 > 0.15 > means["erm (factor 0)"]

    installed(SOURCE + "\n# changed")
    changed = api.post("/experiments?dry_run=true", json=experiment["spec"]).json()
    assert [len(run["measured"]) for run in changed["runs"]] == [6, 0]
    installed(None)
    assert len(api.get("/results?metric=dimmed").json()["items"]) == 12
    for path in ("/experiments/{}", "/ui/experiments/{}", "/ui/experiments/{}/runs"):
        assert api.get(path.format(experiment["id"])).status_code == 200


@pytest.mark.parametrize(
    ("fields", "at_fault"),
    [
        (asking({"factor": 2}), "evaluate.dimming.factor"),
        (asking({"facter": 1}), "evaluate.dimming.facter"),
        (asking("perhaps"), "evaluate.dimming"),
        (asking(True, exclude=[{"kind": "dimming"}]), "evaluate.dimming"),
    ],
)
@one_database
def test_a_wrong_option_is_refused_by_name(installed, api, fields, at_fault):
    installed()
    assert api.post("/experiments", json=fields).json()["errors"][0]["field"] == at_fault


def test_true_takes_the_defaults_and_false_adds_nothing(installed):
    installed()
    assert planned(asking("true")).runs[1].measure.options == {"factor": 0.5}
    assert planned(asking("false")) == planned(asking(0) | {"evaluate": {"attacks": []}})


def test_a_kind_cannot_take_a_built_in_metrics_name(installed):
    installed(SOURCE.replace('Metric("dimmed"', 'Metric("pgd"'))
    assert KINDS.names == KINDS.built_in
    assert "pgd is built in" in plugins.problems()[0]


@one_database
def test_outcomes_that_are_not_verdicts_fail_the_run(installed, complete):
    installed(SOURCE.replace(" == labels", ""))
    experiment, rows = complete(asking(True, train={"steps": 2}))
    assert "a boolean for each image" in experiment["runs"][1]["error"]
    assert values(rows, "dimmed") == []


@pytest.mark.parametrize("method", ["fixed", "sequential"])
@one_database
def test_every_kind_gives_the_rows_that_it_declares(installed, complete, method):
    installed()
    spec = quick_spec(
        train={"steps": 2, "image_size": 12},
        sigma=0.25,
        evaluate={"epsilons": [0.05], "dimming": True},
        certify={"method": method},
        distances={"metrics": ["d_avg"]},
    )
    experiment, rows = complete(spec)
    for run, shown in zip(planned(spec).runs, experiment["runs"], strict=True):
        declared = kind_of(run.measure).expected_rows(run.measure)
        own = [row for row in rows if (row["run_id"], row["role"]) == (shown["id"], "target")]
        assert {tuple(map(row.get, declared[0]._fields)) for row in own} == set(declared)
