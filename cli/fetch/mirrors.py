"""Download a mirror's files from the model hub, all at one revision."""

import re
from fnmatch import fnmatchcase
from http import HTTPStatus
from pathlib import Path, PurePosixPath

from huggingface_hub import HfApi, constants, get_hf_file_metadata, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers, httpx  # type: ignore[attr-defined]

from shiftproof.cli.fetch.download import DownloadError, download
from shiftproof.core.catalogue.downloads import Download, Mirror
from shiftproof.core.catalogue.scanners.provenance import Provenance
from shiftproof.core.errors import described

_SHA256 = re.compile("[0-9a-f]{64}")
_NO_HUB = "What answered is not the model hub. Check HF_ENDPOINT and any proxy."


def download_mirror(mirror: Mirror, work: Path) -> tuple[list[Path], Provenance]:
    """Download the files into a folder of their own under `work`."""
    try:
        revision, paths = _list_files(mirror)
        wanted = [_describe(mirror, revision, path) for path in paths]
    except OfflineModeIsEnabled:
        raise DownloadError("HF_HUB_OFFLINE is set. Unset it to use the model hub.") from None
    except HfHubHTTPError as error:
        raise DownloadError(_refusal(error.response.status_code)) from error
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise DownloadError(
            f"There is no connection to {constants.ENDPOINT} ({described(error)}). Check the "
            "network, HF_ENDPOINT and HTTPS_PROXY."
        ) from error
    folder = work / mirror.repository.replace("/", "--")
    folder.mkdir(exist_ok=True)
    files = [download(each, folder, build_hf_headers()) for each in wanted]
    return files, Provenance("mirror", mirror.repository, revision)


def _list_files(mirror: Mirror) -> tuple[str, list[str]]:
    """Return the commit that the mirror's revision names, and its files' paths."""
    if "*" not in mirror.files:
        url = _url(mirror, mirror.revision, mirror.files)
        commit, paths = get_hf_file_metadata(url).commit_hash, [mirror.files]
    else:
        try:
            info = HfApi().dataset_info(
                mirror.repository, revision=mirror.revision, timeout=constants.HF_HUB_ETAG_TIMEOUT
            )
        except (KeyError, TypeError, ValueError) as error:  # a page, or some other JSON
            raise DownloadError(_NO_HUB) from error
        listed = (each.rfilename for each in info.siblings or ())
        commit, paths = info.sha, sorted(path for path in listed if fnmatchcase(path, mirror.files))
    if not commit:
        raise DownloadError(_NO_HUB)
    if not paths:
        raise DownloadError(f"It holds no files named {mirror.files}.")
    return commit, paths


def _describe(mirror: Mirror, revision: str, path: str) -> Download:
    url = _url(mirror, revision, path)
    # The hub tags a large file with its SHA-256.
    tag = get_hf_file_metadata(url).etag or ""
    listed = tag if _SHA256.fullmatch(tag) else None
    if listed and mirror.sha256 not in (None, listed):
        raise DownloadError(f"The SHA-256 of {path} is {listed}, not the pinned {mirror.sha256}.")
    # The name is the host's word, so it must not lead out of the folder.
    name = re.sub(r"[^\w.-]", "_", path.removeprefix(f"{PurePosixPath(mirror.files).parent}/"))
    return Download(name, (url,), sha256=mirror.sha256 or listed)


def _url(mirror: Mirror, revision: str, path: str) -> str:
    return hf_hub_url(mirror.repository, path, repo_type="dataset", revision=revision)


def _refusal(status: int) -> str:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return f"The hub refuses it (status {status}): it is private or gone, or HF_TOKEN is wrong."
    if status == HTTPStatus.NOT_FOUND:
        return "The hub does not have it at this revision (status 404)."
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return "The hub has had too many requests (status 429). Wait, or set HF_TOKEN."
    return f"The hub is failing (status {status})."
