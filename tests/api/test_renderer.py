"""A real API process, and the second one to which it passes its heavy routes."""

import httpx
import psutil
import pytest

from shiftproof.store.access import tokens
from support.processes import alive, descendants, eventually
from support.samples import quick_spec
from support.staged import stage, surviving


@pytest.mark.slow
@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_the_renderer_answers_as_the_api_would_and_only_to_it(api, settings, database, commands):
    staged = stage(settings, database, quick_spec(), lambda *_: surviving(0.5, 10))
    own = f"/experiments/{staged}"
    api.headers["Authorization"] = f"Bearer {tokens.create(database, 'ada', may_write=False)}"
    process, url = commands.serve("api", SHIFTPROOF_DATABASE_URL=settings.database_url)
    with httpx.Client(base_url=url, timeout=200) as http:
        assert http.get(f"{own}/figures/transfer").status_code == 401
        http.headers["Authorization"] = api.headers["Authorization"]
        assert all(http.get(path).is_success for path in ("/readyz", "/results", own))
        assert descendants(process) == []

        for path in (
            f"{own}/figures/transfer?format=svg",
            f"{own}/examples?format=csv",
            "/results?format=csv",
            "/results?format=parquet&limit=2",
            "/tables?format=markdown&held_out=30&dataset=Rotated%20Digits",
            "/ui/results?view=tables",
            f"{own}/figures/none",
            "/experiments/%C3%A9%3F/summary",
            "/tables?colour=red",
        ):
            there, here = http.get(path), api.get(path)
            assert (there.status_code, there.content) == (here.status_code, here.content), path
            assert here.headers.items() <= there.headers.items()
        assert "ada" in http.get(f"/ui{own}").text
        missing = http.get("/ui/experiments/none", headers={"Accept": "text/html"})
        assert (missing.status_code, missing.headers["Content-Type"][:9]) == (404, "text/html")

        (renderer,) = descendants(process)
        assert renderer.nice() == min(19, psutil.Process(process.pid).nice() + 10)
        (port,) = (each.laddr for each in renderer.net_connections() if each.status == "LISTEN")
        assert port.ip == "127.0.0.1"
        assert http.get(f"http://127.0.0.1:{port.port}/results").status_code == 403

        renderer.kill()
        # Its first thread shows as dead while the others still hold the port.
        eventually(lambda: not alive([renderer]) and renderer.num_threads() == 1)
        assert http.get(f"{own}/summary").json() == api.get(f"{own}/summary").json()
        (renderer,) = descendants(process)
    process.kill()
    eventually(lambda: not alive([renderer]))
