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


def file_md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _mnist_file(name: str, md5: str) -> Download:
    mirrors = (
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        "https://storage.googleapis.com/cvdf-datasets/mnist",
    )
    return Download(name, tuple(f"{mirror}/{name}" for mirror in mirrors), md5)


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
