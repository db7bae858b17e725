"""The datasets: their published contents and their defaults."""

from dataclasses import replace

from shiftproof.core.catalogue import downloads
from shiftproof.core.catalogue.dataset_entry import DatasetEntry, dealt
from shiftproof.core.catalogue.registry import Registry

__all__ = ["DATASETS", "DatasetEntry"]

_ANGLES = ("0", "15", "30", "45", "60", "75")
_DIGITS = tuple("0123456789")
_OBJECTS = """
    Alarm_Clock Backpack Batteries Bed Bike Bottle Bucket Calculator Calendar Candles Chair
    Clipboards Computer Couch Curtains Desk_Lamp Drill Eraser Exit_Sign Fan File_Cabinet Flipflops
    Flowers Folder Fork Glasses Hammer Helmet Kettle Keyboard Knives Lamp_Shade Laptop Marker
    Monitor Mop Mouse Mug Notebook Oven Pan Paper_Clip Pen Pencil Postit_Notes Printer Push_Pin
    Radio Refrigerator Ruler Scissors Screwdriver Shelf Sink Sneakers Soda Speaker Spoon TV Table
    Telephone ToothBrush Toys Trash_Can Webcam
"""
_ANIMALS = "bird bobcat cat coyote dog empty opossum rabbit raccoon squirrel"
_LOCATIONS = {"100": 4741, "38": 9736, "43": 3970, "46": 5883}
_HOSPITALS = {"0": 59_436, "1": 34_904, "2": 85_054, "3": 129_838, "4": 146_722}
_SCANNERS = "shiftproof.core.catalogue.scanners"
_FOLDERS = "shiftproof.core.datasets.folders:FolderDataset"

_ROTATED_MNIST = DatasetEntry(
    name="rotated_mnist",
    description="MNIST at six angles",
    domains=dealt(70_000, _ANGLES),
    classes=_DIGITS,
    survey=f"{_SCANNERS}.mnist:scan",
    audit=f"{_SCANNERS}.mnist:audit",
    implementation="shiftproof.core.datasets.rotated:RotatedMnist",
    folder="MNIST/raw",
    downloads=downloads.MNIST,
    assembly="copied",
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
        survey="shiftproof.core.catalogue.layout:bundled",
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
        class_counts={
            "Caltech101": (237, 123, 118, 67, 870),
            "LabelMe": (80, 1209, 88, 42, 1237),
            "SUN09": (20, 932, 1036, 30, 1264),
            "VOC2007": (330, 699, 428, 420, 1499),
        },
        survey=f"{_SCANNERS}.folders:scan",
        implementation=_FOLDERS,
        folder="VLCS",
        mirrors=downloads.VLCS_MIRRORS,
        downloads=downloads.VLCS,
    ),
    DatasetEntry(
        name="pacs",
        description="Seven classes as paintings, cartoons, photographs and sketches",
        domains={"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929},
        aliases={"art_painting": ("A",), "cartoon": ("C",), "photo": ("P",), "sketch": ("S",)},
        classes=("dog", "elephant", "giraffe", "guitar", "horse", "house", "person"),
        survey=f"{_SCANNERS}.folders:scan",
        implementation=_FOLDERS,
        folder="PACS",
        mirrors=downloads.PACS_MIRRORS,
        downloads=downloads.PACS,
    ),
    DatasetEntry(
        name="office_home",
        description="65 everyday objects as art, clip art, product shots and photographs",
        domains={"Art": 2427, "Clipart": 4365, "Product": 4439, "Real World": 4357},
        aliases={"Art": ("A",), "Clipart": ("C",), "Product": ("P",), "Real World": ("R",)},
        classes=tuple(_OBJECTS.split()),
        survey=f"{_SCANNERS}.folders:scan",
        implementation=_FOLDERS,
        folder="office_home",
        mirrors=downloads.OFFICE_HOME_MIRRORS,
        downloads=downloads.OFFICE_HOME,
    ),
    DatasetEntry(
        name="terra_incognita",
        description="Nine animals, or none, seen by camera traps in four places",
        domains={f"location_{number}": size for number, size in _LOCATIONS.items()},
        aliases={f"location_{number}": (f"L{number}", number) for number in _LOCATIONS},
        classes=tuple(_ANIMALS.split()),
        counts_confirmed=False,
        other_versions={"DomainBed's paper": (4879, 9767, 4020, 6122)},
        survey=f"{_SCANNERS}.camera_traps:scan",
        implementation=_FOLDERS,
        folder="terra_incognita",
        grouped=True,
        downloads=downloads.CAMERA_TRAPS,
        assembly="annotated",
    ),
    DatasetEntry(
        name="camelyon17",
        description="Patches of lymph node tissue, with or without tumour, from five hospitals",
        domains={f"hospital_{number}": size for number, size in _HOSPITALS.items()},
        aliases={f"hospital_{number}": (number,) for number in _HOSPITALS},
        classes=("normal", "tumor"),
        counts_confirmed=False,
        survey=f"{_SCANNERS}.camelyon:scan",
        audit=f"{_SCANNERS}.camelyon:audit",
        implementation="shiftproof.core.datasets.camelyon:Camelyon",
        folder="camelyon17_v1.0",
        grouped=True,
        mirrors=downloads.CAMELYON17_MIRRORS,
        downloads=downloads.CAMELYON17,
        assembly="patches",
        checkpoint_every=100,
    ),
)
