"""Expected pixels come from each format's definition, and not from Pillow's conversions."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from shiftproof.core.errors import InputError
from shiftproof.core.images.decoding import decode
from shiftproof.core.ingest import inventory
from support.own_data import picture, tree

_DRAWN = np.random.default_rng(0).integers(65536, size=(4, 6, 4), dtype=np.uint16)
DEEP, BYTES = _DRAWN[..., 0], (_DRAWN >> 8).astype(np.uint8)
RGB, GREY, ALPHA = BYTES[..., :3], BYTES[..., 0], BYTES[..., 3:] / 255
PALETTE = np.random.default_rng(1).integers(256, size=(256, 3), dtype=np.uint8)


def png(samples, colour_type, size=None, depth=None, **chunks):
    height, width = size or samples.shape[:2]
    header = struct.pack(
        ">2I5B", width, height, depth or 8 * samples.itemsize, colour_type, 0, 0, 0
    )
    lines = b"".join(b"\0" + row.astype(f">u{row.itemsize}").tobytes() for row in samples)
    parts = {"IHDR": header, **chunks, "IDAT": zlib.compress(lines), "IEND": b""}
    tagged = (name.encode() + data for name, data in parts.items())
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each))
        for each in tagged
    )


def tiff(data, bits, photometric, samples=1, order="<"):
    tags = {256: 6, 257: 4, 258: bits, 262: photometric, 273: 8, 277: samples, 279: len(data)}
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    fields = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, n, 0) for tag, n in tags.items())
    return start + data + struct.pack(f"{order}H", len(tags)) + fields + bytes(4)


def saved(image, kind, **options):
    content = io.BytesIO()
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(content, kind, **options)
    return content.getvalue()


def decoded(tmp_path, content):
    (tmp_path / "image.jpg").write_bytes(content)
    return np.asarray(decode(tmp_path / "image.jpg")).astype(float)


TWELVE = bytes.fromhex("".join(f"{level >> 4:03x}" for level in DEEP.flat))
SCAN = _DRAWN[..., :3] >> 4
CLEAR = int(DEEP[0, 0]).to_bytes(2)
INK = np.full((8, 8, 4), (200, 40, 90, 30), np.uint8)
KINDS = {
    "grey": (png(GREY, 0), GREY, 0),
    "one bit": (png(np.packbits(GREY > 127, axis=1), 0, (4, 6), 1), 255 * (GREY > 127), 0),
    "palette": (png(GREY, 3, PLTE=PALETTE.tobytes()), PALETTE[GREY], 0),
    "clear palette": (png(GREY, 3, PLTE=PALETTE.tobytes(), tRNS=bytes(256)), 255 + 0 * GREY, 0),
    "RGBA": (png(BYTES, 6), RGB * ALPHA + 255 * (1 - ALPHA), 0.51),
    "grey and alpha": (png(BYTES[..., ::3], 4), RGB[..., :1] * ALPHA + 255 * (1 - ALPHA), 0.51),
    "16-bit grey": (png(DEEP, 0), DEEP / 257, 0.5),
    "16-bit, one level clear": (
        png(DEEP, 0, tRNS=CLEAR),
        np.where(DEEP[0, 0] == DEEP, 255, GREY),
        1,
    ),
    "16-bit colour": (png(_DRAWN[..., :3], 2), _DRAWN[..., :3] / 257, 1),
    "TIFF": (tiff(RGB.tobytes(), 8, 2, 3), RGB, 0),
    "CMYK TIFF": (tiff(BYTES.tobytes(), 8, 5, 4), (255 - RGB) * (1 - ALPHA), 0.51),
    "16-bit TIFF": (tiff(DEEP.astype("<u2").tobytes(), 16, 1), DEEP / 257, 0.5),
    "big-endian TIFF": (tiff(DEEP.astype(">u2").tobytes(), 16, 1, order=">"), DEEP / 257, 0.5),
    "12-bit TIFF": (tiff(TWELVE, 12, 1), (DEEP >> 4) / 4095 * 255, 0.5),
    "12 bits in grey PNG": (png(DEEP >> 4, 0), (DEEP >> 4) / 4095 * 255, 0.5),
    "12 bits in colour PNG": (png(SCAN, 2), SCAN / 4095 * 255, 0.5),
    "12 bits in colour TIFF": (
        tiff(SCAN.astype("<u2").tobytes(), 16, 2, 3),
        SCAN / 4095 * 255,
        0.5,
    ),
    "12 bits in PPM": (b"P6 6 4 65535 " + SCAN.astype(">u2").tobytes(), SCAN / 4095 * 255, 0.5),
    "TIFF, white as 0": (tiff(GREY.tobytes(), 8, 0), 255 - GREY, 0),
    "16-bit TIFF, white as 0": (tiff(DEEP.astype("<u2").tobytes(), 16, 0), 255 - DEEP / 257, 0.5),
    "10-bit PGM": (b"P5 6 4 1023 " + (DEEP >> 6).astype(">u2").tobytes(), (DEEP >> 6) / 4.012, 0.6),
    "WebP": (saved(RGB, "WEBP", lossless=True), RGB, 0),
    "clear WebP": (saved(BYTES, "WEBP", lossless=True), RGB * ALPHA + 255 * (1 - ALPHA), 0.51),
    "CMYK JPEG": (
        saved(Image.frombytes("CMYK", (8, 8), INK.tobytes()), "JPEG", quality=100),
        (255 - INK[..., :3]) * (1 - 30 / 255),
        2,
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_pixels_are_what_the_format_defines(tmp_path, kind):
    content, expected, tolerance = KINDS[kind]
    found = decoded(tmp_path, content)
    assert found.shape == (*expected.shape[:2], 3)
    assert np.abs(found - np.atleast_3d(expected)).max() <= tolerance


# EXIF says where the stored first row and first column belong.
UPRIGHT = {
    1: GREY,
    2: GREY[:, ::-1],
    3: GREY[::-1, ::-1],
    4: GREY[::-1],
    5: GREY.T,
    6: GREY.T[:, ::-1],
    7: GREY.T[::-1, ::-1],
    8: GREY.T[::-1],
}


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_every_exif_orientation_is_applied_once(tmp_path, kind):
    for orientation, expected in UPRIGHT.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        options = {"JPEG": {"quality": 100}, "WEBP": {"lossless": True}}.get(kind, {})
        found = decoded(tmp_path, saved(GREY, kind, exif=exif, **options))
        assert np.abs(found[..., 0] - expected).max() <= 2 * (kind == "JPEG"), orientation


def test_deep_colour_is_turned_upright_too(tmp_path):
    for orientation, expected in UPRIGHT.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        found = decoded(tmp_path, png(SCAN, 2, eXIf=exif.tobytes().removeprefix(b"Exif\0\0")))
        assert np.abs(found[..., 0] - expected).max() <= 1, orientation


def test_images_of_far_fewer_bits_than_the_rest_are_named(inventory_of):
    found = inventory_of(tree() | {"field/dog/a.png": png(DEEP >> 4, 0)})
    assert (found.white_level, found.warnings) == (4095, [])
    deep = {"field/dog/a.png": png(DEEP >> 4, 0), "clinic/dog/b.png": png(DEEP.T, 0)}
    found = inventory_of(tree() | deep)
    (warning,) = found.warnings
    assert found.white_level == 65535
    assert warning.startswith("dim_images: 1 in field")
    assert warning.endswith("'field/dog/a.png'")


NOISE = np.random.default_rng(2).integers(256, size=(64, 64, 3), dtype=np.uint8)


def cut(kind):
    content = saved(NOISE, kind)
    return content[: int(0.6 * len(content))]


@pytest.mark.parametrize(
    ("content", "code", "kept"),
    [
        (cut("JPEG"), "truncated", True),
        (cut("PNG"), "truncated", True),
        (cut("WEBP"), "unreadable", False),
        (b"", "unreadable", False),
        (b"<html>", "unreadable", False),
        (saved(DEEP.astype(np.float32), "TIFF"), "unreadable", False),
        (saved(DEEP.astype(np.int32) - 1000 * 2**10, "TIFF"), "unreadable", False),
        (
            saved(RGB, "TIFF", append_images=[Image.fromarray(GREY)], save_all=True),
            "multi_frame",
            1,
        ),
    ],
    ids=range(8),
)
def test_odd_files_are_named(inventory_of, content, code, kept):
    found = inventory_of(tree() | {"field/dog/odd.jpg": content})
    (warning,) = found.warnings
    assert warning.startswith(f"{code}_images: 1 in field")
    assert warning.endswith("'field/dog/odd.jpg'")
    assert (found.domains["field"], len(found.skipped)) == (9 + kept, 1 - kept)


def test_a_domain_of_damaged_files_is_refused(inventory_of):
    files = {name: b"" if "field" in name else each for name, each in tree().items()}
    with pytest.raises(InputError, match=r"0 usable images in 'field'.*9 empty, damaged"):
        inventory_of(files)


@pytest.mark.parametrize("side", [9000, 12_000, 60_000])
def test_a_bomb_is_refused_from_its_header(inventory_of, side):
    with pytest.raises(InputError, match=r"'field/dog/big.png', which has over 80,000,000 pixels"):
        inventory_of(tree() | {"field/dog/big.png": png(GREY, 0, (side, side))})


def test_many_lesser_bombs_are_refused_in_an_upload(inventory_of, monkeypatch):
    monkeypatch.setattr(inventory, "FREE_PIXELS", 0)
    blank = png(np.zeros((1500, 188), np.uint8), 0, (1500, 1500), 1)
    files = tree() | {"clinic/ant/0.png": blank}
    with pytest.raises(InputError, match="over 1,000 pixels for each byte"):
        inventory_of(files, confined=True)
    assert inventory_of(files).domains["clinic"] == 10


def test_copies_are_found_under_any_name_and_lossless_encoding(inventory_of):
    copies = {
        "field/cat/same bytes.png": picture(0),
        "studio/dog/same pixels.bmp": picture(0, "BMP"),
        "studio/horse/tiff.tif": picture(121, "TIFF"),
        "clinic/dog/twice.png": picture(10),
    }
    found = inventory_of(tree() | copies)
    leak, repeat = found.warnings
    assert found.shared == 2
    assert "(1 of 10 in clinic, 2 of 10 in field, 2 of 11 in studio)" in leak
    assert "'field/horse/1.png' in field = 'studio/horse/tiff.tif' in studio" in leak
    assert repeat.startswith("repeated_images: 1 in clinic")
    assert "'clinic/dog/twice.png'" in repeat
