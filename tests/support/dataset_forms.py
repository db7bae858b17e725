"""Small datasets of the kinds that releases read differently: 3 domains of 18 images each."""

import io
from itertools import product

import numpy as np
from PIL import Image

from support.own_data import CLASSES, DOMAINS, picture, table

_IMAGES = list(enumerate(product(DOMAINS, CLASSES, range(6))))


def _scan(number):
    """12 bits in a 16-bit file."""
    content = io.BytesIO()
    levels = np.random.default_rng(number).integers(2**12, size=(6, 8), dtype=np.uint16)
    Image.fromarray(levels).save(content, "PNG")
    return content.getvalue()


def _split(at):
    return "test" if at >= 4 else "train"


def _tree(path, content=picture):
    return {path(*which): content(number) for number, which in _IMAGES}


def _manifest():
    rows = [[f"{n}.png", c, d, f"{d}-{c}-{at // 2}", _split(at)] for n, (d, c, at) in _IMAGES]
    files = {f"{number}.png": picture(number) for number, _ in _IMAGES}
    return files | {"list.csv": table(rows, "path,label,domain,patient,split").encode()}


# Each one's files. A group is two images, and a third of each domain is `test`.
FORMS = {
    "manifest": _manifest(),
    "deep": _tree(lambda d, c, at: f"{d}/{c}/{at}.png", _scan),
    "nested": _tree(lambda d, c, at: f"{d}/{c}/{d}-{c}-{at // 2}/{at}.png"),
    "split": _tree(lambda d, c, at: f"{_split(at)}/{d}/{c}/{at}.png"),
}
