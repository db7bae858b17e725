"""The compose files, as Compose itself reads them. No Docker engine is involved."""

import json
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import httpx
import pytest

from shiftproof.store.settings import Settings
from support.needs import lacking
from support.processes import ROOT, eventually, free_port
from support.samples import quick_spec
from support.servers import create_database, postgres_programs, postgres_server, redis_server


def configured(*overrides, part="services", **variables):
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            version = subprocess.run([*command, "version"], capture_output=True, text=True)
            if version.stdout.startswith("Docker Compose"):
                break
    else:
        lacking("Docker Compose 2.24 or later")
    files = [f"--file={ROOT / name}" for name in ("docker-compose.yml", *overrides)]
    config = [*command, *files, f"--env-file={os.devnull}", "config", "--format=json"]
    return json.loads(subprocess.check_output(config, env=os.environ | variables))[part]


def test_only_the_api_is_published_and_on_loopback_unless_told_otherwise():
    published = {name: each["ports"] for name, each in configured().items() if "ports" in each}
    assert [(name, port["host_ip"]) for name in published for port in published[name]] == [
        ("api", "127.0.0.1")
    ]
    (port,) = configured(SHIFTPROOF_BIND="0.0.0.0", SHIFTPROOF_PORT="81")["api"]["ports"]
    assert (port["host_ip"], port["published"], port["target"]) == ("0.0.0.0", "81", 8000)


def test_the_host_has_no_address_on_the_network_of_postgres_and_redis():
    joined = {name: set(each["networks"]) for name, each in configured().items()}
    assert joined["postgres"] == joined["redis"] == joined["migrate"] == {"backend"}
    assert joined["api"] == joined["worker"] == {"backend", "default"}
    backend = configured(part="networks")["backend"]
    assert backend["internal"]
    assert backend["driver_opts"] == {"com.docker.network.bridge.inhibit_ipv4": "true"}


def test_the_worker_has_every_gpu_and_the_override_takes_only_that_away():
    services = configured()
    (device,) = services["worker"].pop("deploy")["resources"]["reservations"]["devices"]
    assert (device["driver"], device["capabilities"], device["count"]) == ("nvidia", ["gpu"], -1)
    assert services["worker"]["environment"]["SHIFTPROOF_DEVICE"] == "cuda"
    services["worker"]["environment"]["SHIFTPROOF_DEVICE"] = "cpu"
    assert int(services["worker"]["shm_size"]) >= 2**31
    assert configured("docker-compose.cpu.yml") == services


@pytest.mark.parametrize("service", ["api", "worker"])
def test_a_sites_variables_are_passed_on_and_unset_ones_erase_nothing(service, monkeypatch):
    proxies = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy", "no_proxy"]
    site = {name: f"a $b #{name}" for name in (*proxies, "AWS_SESSION_TOKEN", "HF_ENDPOINT")}
    for name in (*site, "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    bare = configured()[service]
    assert not site.keys() & {*bare["environment"], *bare["build"].get("args", ())}

    given = configured(**site)[service]
    printed = {name: value.replace("$", "$$") for name, value in site.items()}
    assert printed.items() <= given["environment"].items()
    assert given["build"]["args"] == {name: printed[name] for name in proxies}
    for spelling in ("NO_PROXY", "no_proxy"):
        direct = configured(**{spelling: "s3.lab"})[service]["environment"]["NO_PROXY"]
        assert {"127.0.0.1", "api", "postgres", "redis", "s3.lab"} <= set(direct.split(","))


def test_every_setting_can_be_passed_but_those_that_compose_must_fix():
    asked = {f"SHIFTPROOF_{name.upper()}": "/given" for name in Settings.model_fields}
    passed = configured(**asked)["worker"]["environment"]
    fixed = {"HOME", "DATA", "DATABASE_URL", "BROKER_URL", "DEVICE"}
    # These are for a client, and for an API with no token.
    unused = {"URL", "TOKEN", "ALLOWED_HOSTS"}
    withheld = {name.removeprefix("SHIFTPROOF_") for name in asked if passed.get(name) != "/given"}
    assert withheld == fixed | unused


def test_lasting_services_restart_and_are_checked():
    for name, service in configured().items():
        lasting = name != "migrate"
        assert (service["restart"] == "unless-stopped") == ("healthcheck" in service) == lasting


def test_each_image_is_a_stage_that_is_not_root():
    stages = re.split(r"^FROM \S+ AS ", (ROOT / "Dockerfile").read_text(), flags=re.MULTILINE)
    users = {stage.split()[0]: re.findall(r"^USER (.+)", stage, re.MULTILINE) for stage in stages}
    targets = {each["build"]["target"] for each in configured().values() if "build" in each}
    assert {target: users[target] for target in targets} == {
        "api": ["shiftproof"],
        "worker": ["shiftproof"],
    }


@pytest.mark.slow
def test_its_own_commands_environment_and_checks_do_the_main_job(commands, tmp_path):
    # Nothing within the service may go by way of a proxy.
    proxies = dict.fromkeys(["HTTP_PROXY", "http_proxy"], f"http://127.0.0.1:{free_port()}")
    services = configured("docker-compose.cpu.yml", POSTGRES_PASSWORD="p@ss/w:rd #1", **proxies)
    given = services["postgres"]["environment"]
    account = given["POSTGRES_USER"], given["POSTGRES_PASSWORD"]
    programs = [str(Path(sys.executable).parent), str(postgres_programs()), os.environ["PATH"]]
    commands.environment["PATH"] = os.pathsep.join(programs)

    with postgres_server(*account) as postgres:
        postgres_port = postgres.port
        create_database(postgres_port, given["POSTGRES_DB"], *account)
        api_port, redis_port = free_port(), free_port()
        # All that containers would change: hosts, ports and mount points.
        here = {
            "postgres:5432": f"127.0.0.1:{postgres_port}",
            "redis:6379": f"127.0.0.1:{redis_port}",
            "0.0.0.0": "127.0.0.1",
            "5432": str(postgres_port),
            "6379": str(redis_port),
            "8000": str(api_port),
            "/tmp/heartbeat": str(tmp_path / "heartbeat"),
        } | {
            volume["target"]: str(tmp_path / volume["source"])
            for volume in services["worker"]["volumes"]
        }

        def local(text):
            return re.sub("|".join(map(re.escape, here)), lambda found: here[found[0]], text)

        def variables(name):
            return {key: local(each) for key, each in services[name]["environment"].items() if each}

        def start(name):
            program, *arguments = map(local, services[name]["command"])
            return commands.start(*arguments, program=program, **variables(name))

        def healthy(name):
            form, *check = map(local, services[name]["healthcheck"]["test"])
            program, *arguments = check if form == "CMD" else ["sh", "-c", *check]
            return commands.run(*arguments, program=program).returncode == 0

        assert not any(map(healthy, ["redis", "api", "worker"]))
        with redis_server(redis_port, list(map(local, services["redis"]["command"]))):
            assert start("migrate").wait(120) == 0
            start("api")
            worker = start("worker")
            eventually(lambda: all(map(healthy, ["postgres", "redis", "api", "worker"])))
            url = f"http://127.0.0.1:{api_port}"
            assert httpx.get(f"{url}/results").status_code == 401
            token = commands.run("token", "create", "me", **variables("api")).stdout
            spec = json.dumps(quick_spec(sigma=0.25, train={"image_size": 12}))
            remote = {"SHIFTPROOF_URL": url, "SHIFTPROOF_TOKEN": token}
            done = commands.run("run", "-", "--json", stdin=spec, **remote)
            assert done.returncode == 0, done.stderr
            metrics = {row["metric"] for row in json.loads(done.stdout)}
            assert {"clean", "pgd", "certified"} <= metrics
            assert len(list((tmp_path / "artifacts/models").iterdir())) == 2

            # The API's image has none of Postgres's programs.
            in_the_image = variables("api") | {"PATH": ""}
            assert commands.run("backup", "saved", **in_the_image).returncode == 0
            restore = partial(commands.run, "restore", "saved", "--replace", **in_the_image)
            assert "`docker compose stop api worker`" in restore().stderr
            worker.terminate()
            assert worker.wait(60) == 0
            shutil.rmtree(tmp_path / "artifacts")
            assert restore().returncode == 0
            restored = commands.run("results", **remote).stdout
            assert json.loads(restored) == json.loads(done.stdout)
            assert len(list((tmp_path / "artifacts/models").iterdir())) == 2
