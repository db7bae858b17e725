"""The manual's plug-in, laid out as an installer would leave it."""

import json
import re
import sys
import tomllib

import pytest

from shiftproof.core.catalogue import plugins
from shiftproof.core.catalogue.algorithms import ALGORITHMS
from support.needs import one_database
from support.plugins import install, with_site
from support.processes import ROOT
from support.samples import planned

MANUAL = (ROOT / "docs/how-to/extending.md").read_text()
PROJECT, ENTRIES, PARTS, SPEC = re.findall(r"```\w+\n(.+?)```", MANUAL, re.DOTALL)
QUICK = {
    "dataset": "stripes",
    "held_out": "dim",
    "algorithm": "Worst-Domain",
    "backbone": "one_layer",
    "train": {"steps": 2},
    "evaluate": {"attacks": "fgsm"},
}
ENTRY = (
    "from dataclasses import replace\n"
    "from shiftproof.core.catalogue.algorithms import ALGORITHMS\n"
    "entry = replace(ALGORITHMS['ERM'], {})"
)


def install_algorithm(site, name, source):
    install(site, name, {"shiftproof.algorithms": {"mine": f"{name}:entry"}}, {"__init__": source})


@pytest.fixture
def site(tmp_path):
    points = tomllib.loads(PROJECT)["project"]["entry-points"]
    install(tmp_path / "site", "stripes", points, {"entries": ENTRIES, "parts": PARTS})
    return tmp_path / "site"


@pytest.fixture
def restart(site, monkeypatch):
    """Forgets the plug-ins and their modules, as a new process would."""

    def forget():
        monkeypatch.syspath_prepend(site)
        monkeypatch.setattr(plugins, "installation", plugins.Installation())
        for name in [name for name in sys.modules if name.startswith(("stripes", "faulty"))]:
            del sys.modules[name]

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield forget
    forget()


@pytest.mark.slow
def test_the_manuals_plug_in_runs_from_the_command_beside_a_broken_one(commands, site):
    install_algorithm(site, "faulty", "1 / 0")
    done = commands.run("run", "-", "--json", stdin=SPEC, PYTHONPATH=with_site(site))
    assert done.returncode == 0, done.stderr
    row = json.loads(done.stdout)[0]
    names = [row[name] for name in ("dataset", "algorithm", "backbone", "environment", "metric")]
    assert names == ["stripes", "worst_domain", "one_layer", "dim", "clean"]
    assert row["value"] > 0.9
    assert re.search(r"source_validation chose draw \d, .*logit_decay", done.stderr)
    assert "plug-in mine of faulty" in done.stderr


@pytest.mark.slow
def test_the_api_lists_and_plans_a_plug_in_without_torch(commands, site):
    script = f"""
import sys
from shiftproof.cli.local.embedded import connect
from shiftproof.store.settings import load_settings
with connect(load_settings()) as client:
    print(client.dry_run({QUICK})["runs"][0]["algorithm"], client.datasets()[-1]["name"])
print(sorted({{"torch", "scipy", "stripes.parts"}} & sys.modules.keys()))
"""
    done = commands.run("-c", script, program=sys.executable, PYTHONPATH=with_site(site))
    assert done.stdout == "worst_domain stripes\n[]\n", done.stderr


@one_database
def test_changed_code_is_trained_anew_and_results_outlive_it(site, restart, complete, api):
    def run():
        return complete(QUICK)[0]["runs"][0]

    restart()
    first, again = run(), run()
    assert (first["reused"], again["reused"], again["model_id"]) == (False, True, first["model_id"])

    (site / "stripes/parts.py").write_text(PARTS.replace(".max()", ".mean()"))
    assert "has changed since this worker loaded it" in run()["error"]
    restart()
    experiment, _ = complete(QUICK)
    assert experiment["runs"][0]["model_id"] not in (None, first["model_id"])

    (site / "stripes-1.0.dist-info/entry_points.txt").unlink()
    restart()
    assert api.post("/experiments", json=QUICK).status_code == 422
    (table,) = api.get("/tables?metric=fgsm&dataset=Stripes&algorithm=worst-domain").json()["items"]
    assert [line["cells"]["dim"]["source"]["n"] for line in table["lines"]] == [20, 20]
    for path in (
        "/ui/experiments/{}",
        "/ui/experiments/{}/runs",
        "/experiments/{}/figures/classes",
    ):
        assert api.get(path.format(experiment["id"])).status_code == 200


def test_a_new_version_is_another_training_and_built_in_ones_keep_their_identity(site, restart):
    def identities():
        restart()
        specs = (QUICK, {"dataset": "rotated_digits"})
        return [planned(spec).runs[0].model.identifying() for spec in specs]

    own, built_in = identities()
    assert identities() == [own, built_in]
    assert "plugins" not in built_in
    (site / "stripes-1.0.dist-info/METADATA").write_text("Name: stripes\nVersion: 1.1\n")
    assert identities()[0] != own


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "ModuleNotFoundError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("entry = (", "SyntaxError"),
        ("entry = print", "no AlgorithmEntry"),
        (ENTRY.format("name='Group-DRO'"), "group_dro is built in"),
        (ENTRY.format("name='<b>'"), "name it with a-z"),
        (ENTRY.format("name='mine', hyperparameters=({'lr': 1},)"), "its hyperparameters cannot"),
        (ENTRY.format("name='mine', implementation='absent.x:Y'"), "'absent', which is not"),
    ],
)
def test_a_broken_plug_in_is_named_and_the_others_work(site, restart, caplog, source, cause):
    install_algorithm(site, "faulty", source)
    restart()
    (problem,) = plugins.problems()
    assert "plug-in mine of faulty (shiftproof.algorithms) is left out" in problem
    assert cause in problem
    assert problem in caplog.text
    assert ALGORITHMS.names == [*ALGORITHMS.built_in, "worst_domain"]


def test_neither_of_two_namesakes_is_used(site, restart):
    install_algorithm(site, "faulty", ENTRY.format("name='worstdomain'"))
    restart()
    assert ALGORITHMS.names == ALGORITHMS.built_in
    assert [re.search(r"of (\w+)", each)[1] for each in plugins.problems()] == ["faulty", "stripes"]


@one_database
def test_a_survey_or_an_implementation_that_raises_fails_only_its_own(site, restart, api, complete):
    survey = ENTRIES.replace("shiftproof.core.catalogue.layout:bundled", "stripes.entries:survey")
    (site / "stripes/entries.py").write_text(f"{survey}\ndef survey(entry, root): return 1 / 0")
    (site / "stripes/parts.py").write_text("raise ImportError('no such wheel')")
    restart()
    available = {each["name"]: each["available"] for each in api.get("/datasets").json()["items"]}
    assert (available["rotated_digits"], available["stripes"]) == (True, False)
    refused = api.post("/experiments", json=QUICK)
    assert (refused.status_code, "ZeroDivisionError" in refused.text) == (422, True)
    experiment, _ = complete(QUICK | {"dataset": "rotated_digits", "held_out": "30"})
    assert "no such wheel" in experiment["runs"][0]["error"]
