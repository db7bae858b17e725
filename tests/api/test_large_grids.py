"""No answer grows with the size of a grid."""

import pytest

from shiftproof.api.routes import experiments as routes
from shiftproof.cli.local.embedded import connect
from shiftproof.spec.plan import plan
from shiftproof.store.access import tokens
from shiftproof.store.queue import runs
from shiftproof.store.queue.claims import claim_next
from support.needs import one_database
from support.samples import quick_spec

SEEDS = list(range(7))
# Each run is three, with its draws.
SWEEPS = quick_spec(seed=SEEDS, search={"draws": 2})


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr("shiftproof.store.experiments.run_pages.PAGE_SIZE", 7)


@pytest.fixture
def client(settings, database):
    with connect(settings) as opened:
        yield opened


def seeds(listed):
    return [run["seed"] for run in listed]


@one_database
def test_every_answer_about_a_grid_three_times_as_large_is_as_large(api):
    def sizes(count):
        spec = quick_spec(held_out="all", seed=list(range(200)), epsilon=[0.1, 0.2, 0.3][:count])
        posted = api.post("/experiments", json=spec)
        path = posted.headers["Location"]
        answers = [posted, api.post("/experiments?dry_run=true", json=spec)]
        answers += [api.get(each) for each in (path, f"{path}/runs?limit=1000", "/experiments")]
        answers += [api.post(f"{path}/{action}") for action in ("cancel", "retry")]
        assert answers[-1].json()["counts"]["cancelled"] == 1200 * count
        return [len(each.raise_for_status().content) for each in answers]

    assert sizes(3) == pytest.approx(sizes(1), rel=0.02)


def test_pages_of_runs_hold_each_once_with_all_its_draws(api, database, small_pages):
    posted = api.post("/experiments", json=SWEEPS).json()
    pages, cursor, path = [posted["runs"]], posted["next_runs"], f"/experiments/{posted['id']}/runs"
    while cursor:
        page = api.get(path, params={"cursor": cursor}).json()
        pages, cursor = [*pages, page["items"]], page["next"]
    assert list(map(seeds, pages)) == [[0, 1], [2, 3], [4, 5], [6]]
    assert {len(run["draws"]) for page in pages for run in page} == {2}
    assert seeds(api.get(path, params={"limit": 1}).json()["items"]) == [0]

    claim_next(database, 60)
    by_status = {
        status: seeds(api.get(path, params={"status": status}).json()["items"])
        for status in ("running", "queued", "failed")
    }
    assert by_status == {"running": [0], "queued": [1, 2], "failed": []}
    assert api.get("/experiments/none/runs").status_code == 404


@one_database
def test_a_run_with_more_draws_than_a_page_is_whole(api, small_pages):
    posted = api.post("/experiments", json=quick_spec(seed=[0, 1], search={"draws": 9})).json()
    assert [len(run["draws"]) for run in posted["runs"]] == [9]


def test_a_page_of_experiments_ends_before_it_has_more_than_a_page_of_runs(api, small_pages):
    for count in (9, 2, 4, 3):
        api.post("/experiments", json=quick_spec(seed=list(range(count))))
    pages = [api.get("/experiments").json()]
    while cursor := pages[-1]["next"]:
        pages.append(api.get("/experiments", params={"cursor": cursor}).json())
    assert [[len(each["runs"]) for each in page["items"]] for page in pages] == [[3, 4], [2], [7]]
    assert len(api.get("/experiments?runs=false").json()["items"]) == 4


@one_database
def test_the_client_fetches_every_page(client, database, small_pages):
    posted = client.submit(SWEEPS)
    runs.fail(database, claim_next(database, 60), "broken")
    calls = (client.experiment, client.retry, client.cancel, client.wait)
    for answer in (posted, client.dry_run(SWEEPS), *(call(posted["id"]) for call in calls)):
        assert (seeds(answer["runs"]), answer["next_runs"]) == (SEEDS, None)
    assert seeds(client.runs(posted["id"], limit=3)) == SEEDS[:3]


@one_database
def test_a_read_only_token_gets_each_page_of_a_dry_run_and_posts_nothing(api, database):
    api.headers["Authorization"] = f"Bearer {tokens.create(database, 'reader', may_write=False)}"
    page = api.post("/experiments?dry_run=true&cursor=5", json=SWEEPS).json()
    assert (seeds(page["runs"]), page["total_runs"], page["new_trainings"]) == ([5, 6], 7, 14)
    for query in ("cursor=5", "dry_run=true&cursor=5&dry_run=false"):
        assert api.post(f"/experiments?{query}", json=SWEEPS).status_code == 403


@one_database
def test_a_dry_run_is_not_planned_again_for_each_page(client, small_pages, monkeypatch):
    plans = []
    monkeypatch.setattr(routes, "plan", lambda *given: plans.append(1) or plan(*given))
    assert (seeds(client.dry_run(SWEEPS)["runs"]), len(plans)) == (SEEDS, 2)
