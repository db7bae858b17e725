from types import SimpleNamespace

import pytest
from huggingface_hub import constants, file_download

from support.hosts import hosting


@pytest.fixture(autouse=True)
def host(monkeypatch):
    """The server, which is also the only hub that this process and its commands know."""
    with hosting() as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_TOKEN", "hf_for_tests")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        # The client writes 10 MiB at a time, and waits a second before each new try.
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1000)
        monkeypatch.setattr(file_download, "time", SimpleNamespace(sleep=lambda _: None))
        yield server


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"
