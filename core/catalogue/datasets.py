"""The datasets: their published contents, their defaults, and where they come from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from shiftproof.core.catalogue.names import Registry, match


@dataclass(frozen=True)
class Download:
    filename: str
    # Tried in turn.
    urls: tuple[str, ...]
    md5: str | None = None
    archive: bool = False


@dataclass(frozen=True, kw_only=True)
class DatasetEntry:
    name: str
    description: str
    # Each domain's published number of images. The order fixes the splits.
    domains: Mapping[str, int]
    classes: tuple[str, ...]
    # A function from this entry and the data root to its `Contents`. It must not need torch.
    survey: str
    # A subclass of `Dataset`.
    implementation: str
    # Its place under the data root, in DomainBed's layout.
    folder: str = ""
    downloads: tuple[Download, ...] = ()
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    digits: bool = False
    channels: int = 3
    image_size: int = 224
    backbone: str = "resnet50"
    epsilon: float = 4 / 255
    batch_size: int = 32
    # A search draws the batch size as 2 to a power between these.
    batch_powers: tuple[float, float] = (3, 5.5)
    checkpoint_every: int = 300
    # Replaces the algorithm's published number.
    steps: int | None = None

    def domain(self, name: str) -> str:
        choices = {domain: self.aliases.get(domain, ()) for domain in self.domains}
        return match(f"{self.name} domain", name, choices)


def dealt(total: int, domains: tuple[str, ...]) -> dict[str, int]:
    """The domains' sizes when `total` images are dealt to them in turn."""
    return {name: len(range(first, total, len(domains))) for first, name in enumerate(domains)}


def _mnist_file(name: str, md5: str) -> Download:
    mirrors = (
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        "https://storage.googleapis.com/cvdf-datasets/mnist",
    )
    return Download(name, tuple(f"{mirror}/{name}" for mirror in mirrors), md5)


def _drive_archive(name: str, file_id: str) -> Download:
    # Without confirm=t, Google Drive answers a request for a large file with a web page.
    url = f"https://drive.usercontent.google.com/download?id={file_id}&export=download&confirm=t"
    return Download(name, (url,), archive=True)


_ANGLES = ("0", "15", "30", "45", "60", "75")
_DIGITS = tuple("0123456789")
_LAYOUT = "shiftproof.core.catalogue.layout"
_FOLDERS = "shiftproof.core.datasets.folders:FolderDataset"

_ROTATED_MNIST = DatasetEntry(
    name="rotated_mnist",
    description="MNIST at six angles",
    domains=dealt(70_000, _ANGLES),
    classes=_DIGITS,
    survey=f"{_LAYOUT}:mnist",
    implementation="shiftproof.core.datasets.rotated:RotatedMnist",
    folder="MNIST/raw",
    downloads=(
        _mnist_file("train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        _mnist_file("train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
        _mnist_file("t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
        _mnist_file("t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
    ),
    digits=True,
    channels=1,
    image_size=28,
    backbone="mnist_cnn",
    epsilon=0.1,
    batch_size=64,
    batch_powers=(3, 9),
    checkpoint_every=100,
)

DATASETS = Registry(
    "dataset",
    DatasetEntry(
        name="rotated_digits",
        description="scikit-learn's bundled digits at six angles; needs no download",
        domains=dealt(1797, _ANGLES),
        classes=_DIGITS,
        survey=f"{_LAYOUT}:bundled",
        implementation="shiftproof.core.datasets.rotated:RotatedDigits",
        digits=True,
        channels=1,
        image_size=28,
        backbone="small_cnn",
        epsilon=0.1,
        batch_size=16,
        checkpoint_every=100,
        steps=500,
    ),
    _ROTATED_MNIST,
    replace(
        _ROTATED_MNIST,
        name="colored_mnist",
        description="MNIST in two classes, with a colour that predicts the label only in places",
        domains=dealt(70_000, ("+90%", "+80%", "-90%")),
        classes=("5 to 9", "0 to 4"),
        implementation="shiftproof.core.datasets.colored:ColoredMnist",
        channels=2,
    ),
    DatasetEntry(
        name="vlcs",
        description="Five classes in four collections of photographs",
        domains={"Caltech101": 1415, "LabelMe": 2656, "SUN09": 3282, "VOC2007": 3376},
        aliases={"Caltech101": ("C",), "LabelMe": ("L",), "SUN09": ("S",), "VOC2007": ("V",)},
        classes=("bird", "car", "chair", "dog", "person"),
        survey=f"{_LAYOUT}:folders",
        implementation=_FOLDERS,
        folder="VLCS",
        downloads=(_drive_archive("VLCS.tar.gz", "1skwblH1_okBwxWxmRsp9_qi15hyPpxg8"),),
    ),
    DatasetEntry(
        name="pacs",
        description="Seven classes as paintings, cartoons, photographs and sketches",
        domains={"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929},
        aliases={"art_painting": ("A",), "cartoon": ("C",), "photo": ("P",), "sketch": ("S",)},
        classes=("dog", "elephant", "giraffe", "guitar", "horse", "house", "person"),
        survey=f"{_LAYOUT}:folders",
        implementation=_FOLDERS,
        folder="PACS",
        downloads=(_drive_archive("PACS.zip", "1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd"),),
    ),
)
