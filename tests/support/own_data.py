"""A small dataset of a user's own, to be laid out in any way."""

import io
import zipfile

import numpy as np
from PIL import Image

from support.layouts import write_files

DOMAINS, CLASSES = ("clinic", "field", "studio"), ("cat", "dog", "horse")


def picture(number, kind="PNG"):
    """No two numbers give the same pixels."""
    content = io.BytesIO()
    pixels = np.random.default_rng(number).integers(256, size=(6, 8, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(content, kind)
    return content.getvalue()


# Each image's domain, class, number within the class, and bytes.
IMAGES = [
    (domain, label, at, picture(100 * first + 10 * second + at))
    for first, domain in enumerate(DOMAINS)
    for second, label in enumerate(CLASSES)
    for at in range(3)
]


def clean(domain, label, at):
    return f"{domain}/{label}/{at}.png"


def tree(name=clean):
    """Contents by path. An image for which `name` gives None is left out."""
    return {path: content for *which, content in IMAGES if (path := name(*which))}


def rows(name=clean):
    return [[name(domain, label, at), label, domain] for domain, label, at, _ in IMAGES]


def table(listed, header="path,label,domain", delimiter=","):
    return "".join(f"{line}\n" for line in (header, *map(delimiter.join, listed)))


def write_manifest(folder, text, files=None):
    write_files(folder, (files or tree()) | {"list.csv": text.encode()})
    return folder / "list.csv"


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as archive:
        for name, held in files.items():
            archive.writestr(name, held)
    return content.getvalue()
