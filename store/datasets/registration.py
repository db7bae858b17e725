"""Add a user's dataset, check it, or remove it.

A name stands for one set of images for as long as any work refers to it.
"""

import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, RowMapping, func, select, union, update

from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.layout import Contents
from shiftproof.core.errors import InputError, operator_command
from shiftproof.core.images.examples import Examples
from shiftproof.core.ingest import archives
from shiftproof.core.ingest.canonical_names import tidy
from shiftproof.core.ingest.discovery import gather
from shiftproof.core.ingest.inventory import Inventory, take_inventory
from shiftproof.core.ingest.manifests import parquet
from shiftproof.core.ingest.manifests.columns import USUAL_COLUMNS, ColumnChoice
from shiftproof.core.text.names import normalise_name, quoted
from shiftproof.store.artifacts.ownership import register, release
from shiftproof.store.artifacts.scratch import scratch
from shiftproof.store.artifacts.storage import Artifacts, ArtifactsError, LostError
from shiftproof.store.datasets import thumbnails
from shiftproof.store.datasets.file_names import NAMES, take_renamed, write_names
from shiftproof.store.datasets.packs import pack, take_findings
from shiftproof.store.datasets.queries import find, present
from shiftproof.store.db.database import Database
from shiftproof.store.db.dataset_table import datasets
from shiftproof.store.db.errors import ConflictError
from shiftproof.store.db.tables import UNFINISHED, Status, models, now, results, runs
from shiftproof.store.settings import Settings

_NAME = re.compile(r"[^\W_][\w .-]{0,63}")
_UNPACKED_PER_UPLOAD = 5
_OWN_COLUMNS = ("fingerprint", "split_fingerprint", "domains", "classes")
_LOCK = 0x4441_5441


def checked_name(typed: str) -> str:
    if not _NAME.fullmatch(name := tidy(typed)):
        raise InputError(
            f"{quoted(typed)} cannot name a dataset. Begin with a letter or a digit, and use at "
            "most 64 of those, spaces, dots, _ and -.",
            field="name",
        )
    return name


@dataclass(frozen=True)
class Registrar:
    settings: Settings
    database: Database
    artifacts: Artifacts

    def require_free(self, name: str) -> None:
        """Refuse a name that cannot be used, before any image is read."""
        with self.database.read() as connection:
            if find(connection, name):
                return
        for other in DATASETS.installed:
            if normalise_name(other) == normalise_name(name):
                fetch = operator_command(f"data fetch {other} --from")
                raise InputError(
                    f"{other} is the name of a dataset that is built in, or a plug-in's. Choose "
                    f"another, such as my_{other}, or see `{fetch}`.",
                    field="name",
                )

    def add(
        self,
        name: str,
        path: Path,
        shown: str,
        *,
        packed: bool,
        progress: Callable[[int, int], None] | None = None,
        columns: ColumnChoice = USUAL_COLUMNS,
    ) -> tuple[RowMapping, bool]:
        """Register a dataset, and return its row and whether it is new. Messages say `shown`."""
        self.require_free(name := checked_name(name))
        with scratch(self.settings) as folder:
            size = _UNPACKED_PER_UPLOAD * self.settings.max_upload
            limits = replace(archives.LIMITS, size=size) if packed else archives.LIMITS
            findings, renamed = None, {}
            if packed and not parquet.is_parquet(path):
                archives.unpack(path, path := folder / "unpacked", limits, shown)
                findings, renamed = take_findings(path, shown), take_renamed(path, shown)
            if tables := parquet.image_tables(path, shown):
                renamed = parquet.extract(tables, path, folder / "extracted", limits, shown)
                path = folder / "extracted"
            previews = b""

            def record(domains: list[Examples], classes: tuple[str, ...]) -> None:
                nonlocal previews
                write_names(folder / NAMES, domains, classes, renamed)
                previews = thumbnails.pack_previews(domains, classes, renamed)

            found = take_inventory(
                path,
                confined=packed,
                name=shown,
                progress=progress,
                columns=columns,
                findings=findings,
                on_examined=record,
            )
            with self.database.read() as connection:
                _require_bindable(connection, name, found)
            gathering = gather(path, shown, confined=packed, columns=columns)
            if findings:
                gathering.adopt(findings)
            contents = gathering.contents()
            archive = pack(contents, folder)
            _require_unchanged(found, contents, shown)
            # A folder of its own, so that a removal that is under way cannot take this file.
            prefix = f"datasets/{secrets.token_hex(8)}/"
            register(self.database, self.artifacts)
            artifact = self.artifacts.put_file(prefix, archive, ".tar")
        try:
            row, replaced = self._bind(name, found, artifact)
        except ConflictError:  # another request was quicker
            self._discard(artifact)
            raise
        self._discard(replaced)
        thumbnails.keep_previews(self.database, self.artifacts, row["name"], previews)
        return row, replaced is None

    def _bind(self, name: str, found: Inventory, artifact: str) -> tuple[RowMapping, str | None]:
        findings = asdict(found)
        del findings["outlines"]
        values: dict[str, Any] = {
            **{each: findings.pop(each) for each in _OWN_COLUMNS},
            **{"folded": normalise_name(name), "findings": findings, "artifact": artifact},
        }
        with self.database.write_in_turn(_LOCK) as connection:
            earlier = _require_bindable(connection, name, found)
            values["name"] = earlier["name"] if earlier else name
            values["created_at"] = earlier["created_at"] if earlier else now()
            adding = self.database.upsert(datasets, values).returning(datasets)
            row = connection.execute(adding).mappings().one()
        return row, earlier["artifact"] if earlier else None

    def problem(self, name: str) -> str | None:
        """Read the stored copy to its end, and return what is wrong with it, if anything."""
        try:
            for _ in self.artifacts.stream(present(self.database, name)["artifact"]):
                pass
        except LostError as error:
            return lost(name, error)
        return None

    def remove(self, name: str) -> None:
        unfinished = select(runs.c.experiment_id).where(
            runs.c.dataset == name, runs.c.status.in_(UNFINISHED)
        )
        removing = update(datasets).where(datasets.c.name == name).values(artifact=None)
        with self.database.write_in_turn(_LOCK) as connection:
            if experiment_id := connection.scalar(unfinished.limit(1)):
                raise ConflictError(
                    f"Experiment {experiment_id} is not yet done with {name}. Wait for it, or "
                    "cancel it."
                )
            row = find(connection, name)
            connection.execute(removing)
            copies = thumbnails.drop(connection, name)
        self._discard(row["artifact"] if row else None, *copies)

    def _discard(self, *names: str | None) -> None:
        with suppress(ArtifactsError):  # then `clean` will free it
            release(self.database, self.artifacts, names)


def lost(name: str, error: LostError) -> str:
    return f"The stored copy of {name} is lost. {error} `shiftproof data add` it again."


def _require_unchanged(found: Inventory, contents: Contents, shown: str) -> None:
    if found.outlines != contents.outlines:
        raise InputError(f"{shown} changed while it was read. Add it once it is complete.")


def _require_bindable(connection: Connection, name: str, found: Inventory) -> RowMapping | None:
    """Return the row that has these very images under this name already, if there is one."""
    row = find(connection, name)
    if row and not (difference := _difference(row, found)):
        return row
    other = f"Add these under another name, such as {name[:62]}_2"
    if _is_referred_to(connection, name):
        raise ConflictError(
            f"Stored results or models describe other data under the name {name}"
            + (f": {difference}" if row else "")
            + f". {other}."
        )
    if row and row["artifact"]:
        raise ConflictError(
            f"{row['name']} is registered with other data: {difference}. {other}, or first run "
            "`shiftproof data remove`."
        )
    return None


def _difference(row: RowMapping, found: Inventory) -> str | None:
    if list(row["domains"]) != list(found.domains):
        return "its domains differ"
    if row["classes"] != list(found.classes):
        return "its classes differ"
    for domain, size in row["domains"].items():
        if size != found.domains[domain]:
            return f"it has {size:,} images in {domain}, not {found.domains[domain]:,}"
    if row["fingerprint"] != found.fingerprint:
        return "some images or labels differ"
    # A dataset that has neither may gain them. Its earlier results keep settings of their own.
    earlier = row["split_fingerprint"] or found.split_fingerprint
    return None if earlier == found.split_fingerprint else "its groups or splits differ"


def _is_referred_to(connection: Connection, name: str) -> bool:
    """Return whether a result, run or model uses the name. Imported results do not count."""
    names = union(
        select(results.c.dataset).where(results.c.origin != "imported"),
        select(runs.c.dataset).where(runs.c.status != Status.SUCCEEDED),
        select(func.coalesce(models.c.recipe["dataset"].as_string(), "")),
    )
    return normalise_name(name) in (
        normalise_name(each or "") for each in connection.scalars(names)
    )
