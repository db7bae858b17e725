"""Generated files in the layouts in which datasets are published."""

import io
import json
import tarfile

import numpy as np
from PIL import Image


def packed(files, mode="w:gz"):
    """A tar file's bytes, from names and contents."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as tar:
        for name, held in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(held)
            tar.addfile(member, io.BytesIO(held))
    return content.getvalue()


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def read_files(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def read_dataset(folder):
    """A dataset's files, without the record of their source."""
    return {name: each for name, each in read_files(folder).items() if name != ".source.json"}


def _picture(generator, bright, kind):
    content = io.BytesIO()
    pixels = generator.integers(0, 60, (12, 12, 3), dtype=np.uint8) + 190 * bright
    Image.fromarray(pixels).save(content, kind)
    return content.getvalue()


def camelyon_files(per_hospital=10):
    """The hospitals' rows alternate, x falls as they go, and a patch with tumour is bright.

    Each hospital has five patients.
    """
    generator, files = np.random.default_rng(0), {"RELEASE_v1.0.txt": b"1.0"}
    lines = [",patient,node,x_coord,y_coord,tumor,slide,center,split"]
    for row in range(5 * per_hospital):
        center, x, tumor = row % 5, 9000 - 32 * row, int(row % 3 == 0)
        patient = f"0{center}{4 + row // 10 % 5}"
        lines.append(f"{row},{patient},2,{x},640,{tumor},{10 * center},{center},0")
        slide = f"patient_{patient}_node_2"
        files[f"patches/{slide}/patch_{slide}_x_{x}_y_640.png"] = _picture(generator, tumor, "PNG")
    return files | {"metadata.csv": "\n".join([*lines, ""]).encode()}


# What is annotated in each of a location's seven frames. TerraIncognita has no deer.
_FRAMES = [["cat"], ["cat", "cat"], ["cat", "dog"], ["dog"], ["dog"], ["deer"], []]
_CATEGORIES = {"cat": 16, "dog": 8, "deer": 34}


def camera_trap_files():
    """The images, and the five annotation documents, of the four locations and one more."""
    generator, images = np.random.default_rng(0), {}
    categories = [{"id": number, "name": name} for name, number in _CATEGORIES.items()]
    parts = ("train", "cis_val", "cis_test", "trans_val", "trans_test")
    documents = {}
    for part, location in zip(parts, (100, "38", 43, 46, 7), strict=True):
        document = documents[part] = {"categories": categories, "images": [], "annotations": []}
        for frame, animals in enumerate(_FRAMES):
            name, identity = f"{location}-{frame}.jpg", f"{part}{frame}"
            images[f"eccv_18_all_images_sm/{name}"] = _picture(generator, "dog" in animals, "JPEG")
            record = {"id": identity, "file_name": name, "location": location}
            document["images"].append(record | {"seq_id": f"{part}{frame % 3}"})
            document["annotations"] += [
                {"image_id": identity, "category_id": _CATEGORIES[animal]} for animal in animals
            ]
    return images, documents


def annotation_files(documents):
    return {
        f"eccv_18_annotation_files/{part}_annotations.json": json.dumps(document).encode()
        for part, document in documents.items()
    }
