"""Where each dataset's files come from."""

import hashlib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Download:
    filename: str
    # Tried in turn.
    urls: tuple[str, ...]
    md5: str | None = None
    # In bytes.
    size: int | None = None
    sha256: str | None = None


@dataclass(frozen=True)
class Mirror:
    """A copy of a dataset on the model hub: an archive, or Parquet shards."""

    repository: str
    # One file's path, or a pattern with `*` for the shards.
    files: str
    revision: str = "main"
    # Of the one file. Without it, the checksum that the hub lists is used.
    sha256: str | None = None


def file_md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _mnist_file(name: str, md5: str) -> Download:
    hosts = (
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        "https://storage.googleapis.com/cvdf-datasets/mnist",
    )
    return Download(name, tuple(f"{host}/{name}" for host in hosts), md5)


def _on_drive(name: str, file_id: str) -> Download:
    # Without confirm=t, Google Drive answers a request for a large file with a web page.
    url = f"https://drive.usercontent.google.com/download?id={file_id}&export=download&confirm=t"
    return Download(name, (url,))


_LILA = "https://storage.googleapis.com/public-datasets-lila/caltechcameratraps"
_CODALAB = "https://worksheets.codalab.org/rest/bundles"

MNIST = (
    _mnist_file("train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
    _mnist_file("train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
    _mnist_file("t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
    _mnist_file("t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
)
VLCS = (_on_drive("VLCS.tar.gz", "1skwblH1_okBwxWxmRsp9_qi15hyPpxg8"),)
PACS = (_on_drive("PACS.zip", "1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd"),)
OFFICE_HOME = (_on_drive("OfficeHomeDataset_10072016.zip", "1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC"),)
CAMERA_TRAPS = tuple(
    Download(name, (f"{_LILA}/{name}",))
    for name in ("eccv_18_annotations.tar.gz", "eccv_18_all_images_sm.tar.gz")
)
CAMELYON17 = (
    Download(
        "camelyon17_v1.0.tar.gz",
        (f"{_CODALAB}/0xe45e15f39fb54e9d9e919556af67aabe/contents/blob/",),
        size=10_658_709_504,
    ),
)

VLCS_MIRRORS = (Mirror("PTeterwak/DomainBed_OOP", "all/VLCS.tar.gz"),)
PACS_MIRRORS = (
    Mirror(
        "flwrlabs/pacs",
        "data/train-00000-of-00001.parquet",
        revision="394113073258ead631f617d2e13bb377c0715c4b",
        sha256="4fc041ee92eec6043fe6e2859e8bdd138e5f958bc621afd153879812cbe65ff5",
    ),
    Mirror("PTeterwak/DomainBed_OOP", "all/PACS.tar.gz"),
)
OFFICE_HOME_MIRRORS = (Mirror("flwrlabs/office-home", "*.parquet"),)
CAMELYON17_MIRRORS = (
    Mirror(
        "wltjr1007/Camelyon17-WILDS",
        "data/*.parquet",
        revision="d784d5344ba6c967f83f9f3d9b2f1e2a4d6eb78f",
    ),
)
