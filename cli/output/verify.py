"""Show what is on disk beside what was published."""

from collections.abc import Iterator, Sequence

from shiftproof.cli.output.terminal import printable
from shiftproof.core.catalogue.datasets import DatasetEntry
from shiftproof.core.catalogue.layout import Contents
from shiftproof.core.catalogue.scanners.provenance import read_provenance
from shiftproof.core.catalogue.scanners.published_counts import Finding, remarks
from shiftproof.core.text.names import storable

_SOURCES = {
    "mirror": "the model hub's {name}, revision {revision}. It is a community mirror, and its "
    "files have not been compared with the originals",
    "original": "{name}, from the original host",
    "local": "{name}, given with --from",
}


def whereabouts(entry: DatasetEntry, contents: Contents) -> Iterator[str]:
    """Yield where the dataset is, and where it came from."""
    where = f"in {contents.location}" if contents.location else "built in"
    yield one_line(f"{entry.name} is {where}, with {contents.size:,} images.")
    if contents.location:
        found = read_provenance(contents.location)
        source = _SOURCES[found.kind].format_map(vars(found)) if found else "not recorded"
        yield one_line(f"Source: {source}.")


def report(entry: DatasetEntry, contents: Contents, findings: Sequence[Finding]) -> Iterator[str]:
    """Yield a table of the findings, the scan's warnings, and the verdict."""
    if findings:
        yield from _table(findings)
    yield from map(one_line, (*contents.warnings, *remarks(entry, contents)))
    if any(finding.differs for finding in findings):
        yield f"{entry.name} differs from the published dataset."
    else:
        yield f"{entry.name} is as published."


def one_line(text: str) -> str:
    """Keep text to one printable line, so that a name cannot pass for a line of the report."""
    return printable(storable(text)).replace("\n", "?")


def _table(findings: Sequence[Finding]) -> Iterator[str]:
    """Yield the findings in columns. A Rich table would crop a checksum to fit the terminal."""
    rows = [("", "found", "published", "")] + [
        (*map(_cell, finding), "differs" if finding.differs else "") for finding in findings
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for subject, found, published, mark in rows:
        line = f"{subject:{widths[0]}}  {found:>{widths[1]}}  {published:>{widths[2]}}  {mark}"
        yield line.rstrip()


def _cell(value: int | str) -> str:
    return f"{value:,}" if isinstance(value, int) else one_line(value)
