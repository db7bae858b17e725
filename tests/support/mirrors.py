"""Datasets in the Parquet form of their mirrors on the model hub."""

import csv
import io
import json
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq


def parquet(rows, **names):
    """A shard's bytes. `names` gives the class names of a column of numbers."""
    features = {column: {"names": each, "_type": "ClassLabel"} for column, each in names.items()}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    content = io.BytesIO()
    table = pa.Table.from_pylist(rows).replace_schema_metadata(metadata)
    pq.write_table(table, content, row_group_size=100)
    return content.getvalue()


def folder_rows(files, classes):
    """The rows for files named <domain>/<class>/<image>, which keep only their last name."""
    rows = []
    for path, content in sorted(files.items()):
        domain, label, name = PurePosixPath(path).parts
        image = {"bytes": content, "path": name}
        rows.append({"image": image, "domain": domain, "label": classes.index(label)})
    return rows


def patch_rows(files):
    """The rows for Camelyon17's files, in the order of metadata.csv."""
    rows = []
    for line in csv.DictReader(files["metadata.csv"].decode().splitlines()):
        slide = "patient_{patient}_node_{node}".format_map(line)
        path = f"patches/{slide}/patch_{slide}_x_{line['x_coord']}_y_{line['y_coord']}.png"
        line |= {"image_id": line.pop(""), "label": line.pop("tumor")}
        numbers = {name: int(value) for name, value in line.items() if name != "split"}
        rows.append({"image": {"bytes": files[path], "path": None}, **numbers})
    return rows


def shards(rows, count, split="train", **names):
    """Each shard's path and bytes. The rows are dealt to them in turn."""
    return {
        f"data/{split}-{at:05}-of-{count:05}.parquet": parquet(rows[at::count], **names)
        for at in range(count)
    }
