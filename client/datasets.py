"""Calls about datasets."""

from urllib.parse import quote

from shiftproof.client.connection import PATIENT, Connection, Document
from shiftproof.client.files import File, path_of, reading


class DatasetCalls(Connection):
    def datasets(self) -> list[Document]:
        return self._all("/datasets", {})

    def dataset(self, name: str) -> Document:
        return self._call("GET", _path(name))

    def add_dataset(
        self,
        name: str,
        archive: File,
        *,
        label_column: str | None = None,
        domain_column: str | None = None,
        group_column: str | None = None,
    ) -> Document:
        """Register a zip or tar file of domain/class/image folders, or of a manifest and images."""
        chosen = {"label": label_column, "domain": domain_column, "group": group_column}
        columns = {f"{kind}_column": each for kind, each in chosen.items() if each is not None}
        if (path := path_of(archive)) and path.is_dir():
            raise ValueError(
                f"{archive} is a folder. Pack it first, as with shutil.make_archive, or run "
                "`shiftproof data add`, which does."
            )
        with reading(archive) as file:
            return self._upload("/datasets", file, {"name": name, **columns})

    def verify_dataset(self, name: str) -> Document:
        """Check a registered dataset's checksum. It is `available` if the stored copy is whole."""
        return self._call("POST", f"{_path(name)}/verify", timeout=PATIENT)

    def remove_dataset(self, name: str) -> None:
        """Delete a registered dataset's images. Its results and models stay."""
        with self._answer("DELETE", _path(name)):
            pass


def _path(name: str) -> str:
    return f"/datasets/{quote(name, safe='')}"
