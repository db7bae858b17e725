"""How an attempt ends, and where the next one starts, within one process."""

import errno
import logging

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from shiftproof.core.checkpointing import pack
from shiftproof.core.datasets.base import open_dataset
from shiftproof.core.training.batches import Steps
from shiftproof.core.training.loop import train
from shiftproof.core.training.splits import TrainingSplits
from shiftproof.store.artifacts.storage import Artifacts, ArtifactsError
from shiftproof.store.db import tables
from shiftproof.store.models import cache
from shiftproof.store.queue import runs
from shiftproof.store.queue.claims import claim_next
from shiftproof.worker.context.devices import choose_device
from shiftproof.worker.context.eta import EtaEstimator
from shiftproof.worker.context.run_context import RunContext
from shiftproof.worker.executor import attempt as attempts
from shiftproof.worker.logs import entry
from shiftproof.worker.supervisor.run_log import RunLog
from support.needs import one_database
from support.samples import folder_spec, planned, quick_spec, write_folders

TRAINING = {"steps": 60, "checkpoint_every": 10, "batch_size": 4, "image_size": 12}
SPEC = quick_spec(algorithm="dann", train=TRAINING, evaluate={"attacks": []})


class Killed(BaseException):
    """Nothing catches it, and so nothing is saved, as under kill -9."""


@pytest.fixture
def start(settings, database):
    def claimed(**changes):
        own = settings.model_copy(update=changes)
        return RunContext(claim_next(database, 600), own, database, Artifacts(own.artifacts_url))

    return claimed


def only_run(api):
    return api.get(f"/runs/{api.get('/experiments').json()['items'][0]['runs'][0]['id']}").json()


@one_database
@pytest.mark.parametrize("blow", ["kill", "stop", "cancel", "damage"])
def test_a_training_that_is_cut_off_repeats_little_and_ends_the_same(
    api, database, start, monkeypatch, artifact, blow
):
    path = api.post("/experiments", json=SPEC).headers["Location"]
    job, taken, read = start(), [], Steps.__getitem__
    recipe, folder = planned(SPEC).runs[0].model, job.settings.home
    digits = open_dataset("rotated_digits", "30", root=folder, cache=folder, seed=0, image_size=12)
    alone = train(recipe, TrainingSplits.of(recipe, digits), choose_device())

    def watched(steps, step):
        if len(taken) == 37 and not job.stopping.is_set():
            job.stopping.set()
            if blow != "stop":
                raise Killed
        taken.append(step)
        return read(steps, step)

    monkeypatch.setattr(Steps, "__getitem__", watched)
    if blow == "stop":
        assert not attempts.attempt(job)
        runs.requeue(database, job.claim, "stopping")
    else:
        with pytest.raises(Killed):
            attempts.attempt(job)
        runs.crashed(database, job.claim, "killed")
    (checkpoint,) = job.artifacts.listed()
    if blow == "cancel":
        api.post(f"{path}/cancel")
        api.post("/experiments", json=SPEC)
    elif blow == "damage":
        (job.artifacts.folder / checkpoint.name).write_bytes(b"half")
    assert attempts.attempt(start())

    repeated = len(taken) - TRAINING["steps"]
    assert repeated in {"stop": [0], "damage": [37]}.get(blow, range(7))
    assert artifact(tables.models, only_run(api)["model_id"]) == alone.network.to_bytes()
    assert not any(file.name.startswith("checkpoints") for file in job.artifacts.listed())
    with database.read() as connection:
        assert connection.execute(select(tables.checkpoints)).all() == []


@one_database
def test_provenance_says_what_a_run_ran_on(api, complete):
    complete(quick_spec(train={"steps": 2, "image_size": 12}))
    (found,) = (each["provenance"] for each in only_run(api)["attempts"])
    assert torch.__version__.startswith(found["versions"]["torch"])
    assert found["device"]["type"] == choose_device().type
    assert len(found["data_fingerprint"]) == 32
    stages = [each["stage"] for each in found["stages"]]
    assert stages[:3] == ["reading the data", "training", "attacking 30"]
    assert all(each["seconds"] > 0 for each in found["stages"])


@one_database
@pytest.mark.parametrize(
    ("error", "shares", "outcome", "words"),
    [
        (torch.AcceleratorError("CUDA error: unspecified launch failure"), 1, "crashed", "CUDA"),
        (RuntimeError("DataLoader worker (pid 7) is killed by signal"), 1, "crashed", "killed"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), 1, "crashed", "cuDNN"),
        (ArtifactsError("S3 is away."), 1, "crashed", "S3 is away"),
        (torch.OutOfMemoryError("CUDA out of memory"), 1, "failed", "Lower train.batch_size"),
        (torch.OutOfMemoryError("CUDA out of memory"), 2, "handed_back", "shared device"),
        (torch.AcceleratorError("CUDA error: out of memory"), 1, "failed", "Lower train.batch"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), 2, "handed_back", "shared device"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"), 1, "crashed", "cuDNN"),
        (OSError(errno.EDQUOT, "Quota exceeded", "/store"), 1, "failed", "holds /store is full"),
        (ValueError("no route to redis://:hunter22@host"), 1, "failed", "redis://:***@host"),
    ],
)
def test_a_run_fails_only_for_what_another_try_would_meet(
    api, start, monkeypatch, error, shares, outcome, words
):
    def perform(_):
        raise error

    monkeypatch.setattr(attempts, "perform", perform)
    api.post("/experiments", json=SPEC)
    attempts.attempt(start(runs_per_device=shares))
    (first,) = only_run(api)["attempts"]
    assert first["outcome"] == outcome
    assert words in first["cause"]
    assert only_run(api)["status"] == ("failed" if outcome == "failed" else "queued")
    if shares > 1:
        attempts.attempt(start(runs_per_device=shares))
        assert only_run(api)["status"] == "failed"


@one_database
def test_a_training_that_does_not_fit_is_told_of_bfloat16(api, start, monkeypatch):
    def too_large(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(Steps, "finished", too_large)
    api.post("/experiments", json=SPEC)
    attempts.attempt(start())
    assert "set train.precision to bfloat16" in only_run(api)["error"]


@one_database
def test_a_host_that_has_lost_its_data_hands_the_run_back(api, settings, start, tmp_path):
    write_folders(settings.data)
    api.post("/experiments", json=folder_spec())
    assert not attempts.attempt(start(data=tmp_path / "unmounted"))
    run = only_run(api)
    assert (run["status"], run["attempts"][0]["outcome"]) == ("queued", "handed_back")


@one_database
def test_a_checkpoint_that_does_not_fit_is_dropped(api, database, start):
    api.post("/experiments", json=SPEC)
    job = start()
    job.pulse = job.stopping.set
    attempts.attempt(job)
    with database.read() as connection:
        identity = connection.scalar(select(tables.checkpoints.c.id))
    cache.move_checkpoint(
        database, job.claim, identity, job.artifacts.put("checkpoints/x-", pack({"old": 1}))
    )
    runs.requeue(database, job.claim, "stopping")
    assert [attempts.attempt(start()) for _ in range(2)] == [False, True]
    assert only_run(api)["status"] == "succeeded"


def test_secrets_stay_out_of_the_log(monkeypatch):
    monkeypatch.setenv("SHIFTPROOF_DATABASE_URL", "postgresql://me:p%40ssword!@host/db")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wJalrXUtnFEMI")
    secrets = "p@ssword! wJalrXUtnFEMI spf_0123456789abcdefghijklm a://b:c@d/e@f password=x"
    try:
        raise ValueError(secrets)
    except ValueError as error:
        record = logging.makeLogRecord({"msg": secrets, "exc_info": (ValueError, error, None)})
    hidden = "*** *** spf_*** a://b:***@f password=***"
    assert entry(record)["message"] == f"{hidden}\nValueError: {hidden}"


@given(st.lists(st.integers(0, 90_000), min_size=1, max_size=30))
def test_a_log_keeps_its_end_and_stays_small(sizes):
    transcript = RunLog()
    for number, size in enumerate(sizes):
        transcript.add(f"{'x' * size} line {number}")
    assert len(str(transcript)) < 2**16
    assert str(transcript).endswith(f" line {len(sizes) - 1}\n")


def test_time_left_follows_the_recent_rate():
    pace = EtaEstimator()
    assert pace.seconds_left(0, 0.5) is None
    assert pace.seconds_left(100, 0.6) == pytest.approx(400)
    for moment in range(200, 1200, 100):
        left = pace.seconds_left(moment, 0.6 + (moment - 100) / 1e4)
    assert left == pytest.approx(3000)


def test_no_time_is_given_until_a_pause_ends():
    pace = EtaEstimator()
    pace.paused = True
    assert [pace.seconds_left(second, second / 100) for second in (0, 20)] == [None, None]
    pace.forget()
    assert pace.seconds_left(30, 0.5) is None
    assert pace.seconds_left(40, 0.51) == pytest.approx(490)


def test_a_slow_start_does_not_count_in_the_time_left():
    pace = EtaEstimator()
    said = [pace.seconds_left(second, max(0, second - 5) / 100) for second in range(11)]
    assert said == [None] * 10 + [pytest.approx(95)]
