"""Schemathesis, on the service's own OpenAPI document."""

import json
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from shiftproof.store.access import tokens
from support.samples import quick_spec

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance"
CHECKS += ",response_headers_conformance,response_schema_conformance,ignored_auth"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("examples", "phases"),
    [
        (4, "examples,fuzzing"),
        pytest.param(30, "examples,coverage,fuzzing", marks=pytest.mark.long),
    ],
)
@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_no_request_gets_a_5xx_or_an_answer_outside_the_schema(
    settings, database, complete, commands, examples, phases
):
    small = {"steps": 2, "image_size": 12}
    experiment, _ = complete(quick_spec(sigma=0.25, train=small, search={"draws": 2}))
    known = {"experiment_id": experiment["id"], "run_id": experiment["runs"][0]["id"]}
    known["model_id"] = experiment["runs"][0]["model_id"]
    token = tokens.create(database, "fuzzer", may_write=True)
    _, url = commands.serve("api", SHIFTPROOF_DATABASE_URL=settings.database_url)

    def fuzz(*options):
        done = commands.run(
            *("run", f"{url}/openapi.json", f"--checks={CHECKS}", "--seed=0", "--no-color"),
            *(f"--header=Authorization: Bearer {token}", f"--max-examples={examples}", *options),
            "--suppress-health-check=all",
            program=Path(sys.executable).with_name("schemathesis"),
        )
        assert done.returncode == 0, done.stdout[-6000:]
        print(done.stdout[-1500:])

    # Made-up ids find nothing, so first with real ones, before anything can delete them.
    config = commands.folder / "schemathesis.toml"
    lines = [f'"path.{name}" = {json.dumps(value)}' for name, value in known.items()]
    config.write_text("\n".join(["[parameters]", *lines]))
    fuzz("--phases=fuzzing", "--include-path-regex=[{]", "--exclude-method=DELETE")
    config.unlink()
    fuzz(f"--phases={phases}")


@pytest.mark.slow
def test_a_url_that_is_too_long_gets_a_problem_document(commands):
    commands.run("migrate")
    _, url = commands.serve("api")
    with pytest.raises(HTTPError) as refused:
        build_opener(ProxyHandler({})).open(f"{url}/models?classes={'a' * 2**20}", b"")
    assert refused.value.headers["Content-Type"] == "application/problem+json"
    assert "under 64 KiB" in json.load(refused.value)["detail"]
