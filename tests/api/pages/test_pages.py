"""What the pages hold, read without a browser."""

import html
import re
from urllib.parse import urljoin

from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import insert

from shiftproof.api.pages.formatting import prose
from shiftproof.core.text.numbers import duration
from shiftproof.spec.schema import Spec
from shiftproof.store.db.tables import now, results
from shiftproof.store.queue import claims, runs, workers
from support.needs import one_database
from support.pages import AS_A_BROWSER, shown, words
from support.samples import quick_spec


def following(api, path):
    """The pages that Next leads through."""
    while path:
        yield (page := shown(api, path))
        link = re.search(r'href="([^"]+)">(?:Next|Older)<', page)
        path = link and urljoin(path, html.unescape(link[1]))


def listed_runs(page):
    return re.findall(r'<td><a href="/ui/runs/(\w+)"', page)


def add_rows(api, database, changes):
    posted = api.post("/experiments", json=quick_spec()).json()
    row = dict.fromkeys(("model_id", "evaluation_id", "setting_id", "backbone", "selection"), "x")
    row |= {"experiment_id": posted["id"], "run_id": posted["runs"][0]["id"], "origin": "trained"}
    row |= {"dataset": "colored_mnist", "algorithm": "erm", "held_out": "-90%", "seed": 0}
    row |= {"environment": "+80%", "role": "source", "metric": "fid", "epsilon": None, "n": 10}
    row |= {"value": 0.5, "ci_low": 0, "ci_high": 1, "warnings": [], "details": {}}
    with database.write() as connection:
        connection.execute(insert(results), [row | each for each in changes])
    return posted


@one_database
def test_empty_pages_say_what_to_do_and_load_nothing_foreign(api):
    for path, advice in {
        "/": "Build an experiment",
        "/ui/results": "Build an experiment",
        "/ui/workers": "shiftproof worker",
        "/ui/datasets": "Add your images",
        "/ui/models": "Add your model",
        "/ui/new": "Start the experiment",
        "/docs": "OpenAPI document",
    }.items():
        answer = api.get(path)
        assert advice in answer.text
        policy = answer.headers["Content-Security-Policy"].split("; ")
        assert "default-src 'none'" in policy
        icons = {"data: 'self'"} if path == "/docs" else set()
        assert {each.partition(" ")[2] for each in policy} == {"'none'", "'self'", *icons}
        assert not re.findall(r'(?:src|href)="(?!/\w|/"|#)', answer.text)


@one_database
def test_every_field_of_the_form_is_one_of_the_spec(api):
    schema = Spec.model_json_schema()
    paths = re.findall(r'data-path="(\S+?)"', shown(api, "/ui/new"))
    known = set(schema["properties"]) | {
        f"{name.lower()}.{field}"
        for name, section in schema["$defs"].items()
        for field in section.get("properties", ())
    }
    assert {"dataset", "sigma", "search.draws", "distances.metrics"} <= set(paths) <= known


def test_runs_are_paged_under_the_status_that_the_api_gives_them(api, database):
    spec = quick_spec(seed=list(range(60)), search={"draws": 2})
    path = api.post("/experiments", json=spec).headers["Location"]
    draw = claims.claim_next(database, 600)
    every = api.get(path).json()["runs"]
    assert {run["status"] for run in every} == {"queued", "running"}
    for status in ("", "queued", "running", "failed"):
        pages = list(following(api, f"/ui{path}/runs" + (status and f"?status={status}")))
        found = [run for page in pages for run in listed_runs(page)]
        assert found == [run["id"] for run in every if status in run["status"]]
        assert max(len(listed_runs(page)) for page in pages) <= 50
    assert listed_runs(shown(api, f"/ui{path}/runs?page=99")) == [run["id"] for run in every[50:]]
    runs.fail(database, draw, "It diverged.")
    assert "It diverged." in shown(api, f"/ui/runs/{draw.run_id}")


def test_the_explorer_reads_its_filters_as_the_api_does(api, database):
    changes = [{"held_out": "+90%", "value": at, "epsilon": 4 / 255} for at in range(70)]
    add_rows(api, database, [*changes, {"details": {"label": "Fréchet on resnet18"}}])
    for typed in ("+90%25", "%2B90%25", "+90%"):
        pages = list(following(api, f"/ui/results?held_out={typed}&epsilon=4/255"))
        values = [value for page in pages for value in re.findall(r'"><strong>(\d+)<', page)]
        assert (len(pages), values) == (2, list(map(str, range(70))))
        ticked = re.findall(r'value="([^"]+)" checked>([^<]+)', pages[0])
        assert ticked == [("+90%", "+90%"), (repr(4 / 255), "4/255")]
    assert "Fréchet on resnet18" in shown(api, "/ui/results?held_out=-90%25")
    nothing = shown(api, "/ui/results?dataset=pacs")
    assert "Nothing matches" in nothing
    assert 'value="pacs" checked' in nothing
    misspelt = api.get("/ui/results?datset=<b>", headers=AS_A_BROWSER)
    assert misspelt.status_code == 422
    assert "Did you mean 'dataset'" in words(misspelt.text)


def test_an_experiment_lists_each_warning_once(api, database):
    both = {"metric": "majority", "warnings": ["collapsed: <one> class", "few: n"]}
    posted = add_rows(api, database, [both, both, both | {"warnings": ["few: n"]}])
    add_rows(api, database, [both | {"warnings": ["of another experiment"]}])
    page = words(shown(api, f"/ui/experiments/{posted['id']}"))
    assert re.findall(r"(few: n|collapsed: <one> class)\. On (\d) result", page) == [
        ("few: n", "3"),
        ("collapsed: <one> class", "2"),
    ]
    assert "of another experiment" not in page


@one_database
def test_distances_stand_beside_the_gaps_that_the_api_gives(api, complete):
    sections = {"train": {"steps": 2}, "distances": {"metrics": "d_avg"}}
    spec = quick_spec(held_out=["0", "15", "30"], evaluate={"attacks": "fgsm"}, **sections)
    path = f"/experiments/{complete(spec)[0]['id']}"
    (found,) = [
        each
        for each in api.get(f"{path}/distances").json()["items"]
        if each["robustness"]["metric"] == "fgsm"
    ]
    gaps = " ".join(f"{100 * point['gap']:z.1f}" for point in found["points"])
    row = f"distance 45 33 27 gap of erm on small_cnn, fgsm at ε 0.1 {gaps} "
    assert row in words(shown(api, f"/ui{path}"))


@one_database
def test_workers_show_their_state_and_problem(api, database):
    row = {"host": "<gpu>", "device": "cuda:0", "version": "1", "data_root": "/data"}
    row |= {"datasets": {}, "started_at": now()}
    workers.report(database, row | {"id": "a", "place": "0", "problem": "Run `this`."}, 600)
    workers.report(database, row | {"id": "b", "place": "1"}, 600)
    page = words(shown(api, "/ui/workers"))
    assert re.search(r"<gpu> unfit cuda:0 .* Run this \. <gpu> idle ", page)


@one_database
def test_a_bad_address_is_explained(api):
    for path, status in {
        "/ui/experiments/%00": 404,
        "/ui/experiments/none/figures/transfer": 404,
        "/ui/runs/none": 404,
        "/ui/datasets/none": 404,
        "/ui/models/none": 404,
        "/ui/experiments/none/images": 404,
        "/ui/new?like=none": 404,
        "/ui/static/%2e%2e/app.py": 404,
        "/?cursor=x": 422,
        "/ui/results?page=0": 422,
        "/ui/results?experiment_id=%00": 422,
    }.items():
        answer = api.get(path, headers=AS_A_BROWSER)
        assert (answer.status_code, answer.text.count("<h1>")) == (status, 1), path
        assert api.get(path).json()["status"] == status


@given(st.text(st.sampled_from("`<>&\"'a /")))
def test_prose_adds_no_markup_but_code(text):
    plain = re.sub("</?code>", "`", str(prose(text)))
    assert not set(plain) & set("<>\"'")
    assert html.unescape(plain) == text


@given(st.integers(1, 10**8))
def test_a_duration_adds_up(seconds):
    units = {"d": 86_400, "h": 3600, "min": 60, "s": 1}
    parts = re.findall(r"(\d+) (\w+)", duration(seconds, 4))
    assert sum(int(count) * units[unit] for count, unit in parts) == seconds
