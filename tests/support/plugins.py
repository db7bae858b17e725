"""Lay out a package as an installer would leave it."""

import os


def install(site, name, points, modules, version="1.0"):
    record = site / f"{name}-{version}.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    lines = [
        line
        for group, named in points.items()
        for line in (f"[{group}]", *(f"{key} = {value}" for key, value in named.items()))
    ]
    (record / "entry_points.txt").write_text("\n".join(lines))
    (site / name).mkdir()
    for module, source in {"__init__": "", **modules}.items():
        (site / name / f"{module}.py").write_text(source)


def with_site(site):
    return os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
