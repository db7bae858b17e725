"""Calls about datasets."""

from shiftproof.client.connection import Connection, Document


class DatasetCalls(Connection):
    def datasets(self) -> list[Document]:
        return self._all("/datasets", {})
