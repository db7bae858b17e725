"""Calls to the API, with its answers as plain dictionaries."""

import io
import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote
from zipfile import ZipFile

from shiftproof.client import polling
from shiftproof.client.connection import Document as Document
from shiftproof.client.connection import query
from shiftproof.client.datasets import DatasetCalls
from shiftproof.client.files import File
from shiftproof.client.imports import ImportCalls
from shiftproof.client.models import ModelCalls

if TYPE_CHECKING:
    import pandas


class Client(DatasetCalls, ModelCalls, ImportCalls):
    """The service. A method that returns an experiment fetches every page of its `runs`.

    With `runs=False` it leaves them out, which is quick for any grid.
    """

    def submit(self, spec: Mapping[str, Any], *, runs: bool = True) -> Document:
        """Queue a spec, and return its experiment."""
        return self._with_runs(self._call("POST", "/experiments", json=spec), runs)

    def dry_run(self, spec: Mapping[str, Any], *, all_runs: bool = True) -> Document:
        """Return a spec's runs, what they would reuse, and its room and time. Nothing is queued."""
        params: Document = {"dry_run": True}
        planned = self._call("POST", "/experiments", json=spec, params=params)
        while all_runs and (cursor := planned["next_runs"]):
            page = self._call("POST", "/experiments", json=spec, params=params | {"cursor": cursor})
            planned["runs"] += page["runs"]
            planned["next_runs"] = page["next_runs"]
        return planned

    def experiment(self, experiment_id: str, *, runs: bool = True) -> Document:
        found = self._call("GET", _path(experiment_id), params={"runs": runs})
        return self._with_runs(found, runs)

    def experiments(self, *, unfinished: bool = False, limit: int | None = None) -> list[Document]:
        """Return the experiments, newest first and without their runs."""
        return self._all("/experiments", {"runs": False, "unfinished": unfinished}, limit)

    def runs(
        self, experiment_id: str, *, status: str | None = None, limit: int | None = None
    ) -> list[Document]:
        """Return an experiment's runs, in the grid's order."""
        return self._all(_path(experiment_id, "runs"), {"status": status}, limit)

    def wait(
        self, experiment_id: str, *, timeout: float | None = None, progress: bool = True
    ) -> Document:
        """Wait until the experiment has ended, and return it. The bar goes to standard error.

        Raises `TimeoutError` after `timeout` seconds, and leaves the experiment running.
        """
        return polling.wait(
            lambda runs: self.experiment(experiment_id, runs=runs), timeout, progress
        )

    def cancel(self, experiment_id: str, *, runs: bool = True) -> Document:
        return self._with_runs(self._call("POST", _path(experiment_id, "cancel")), runs)

    def retry(self, experiment_id: str, *, runs: bool = True) -> Document:
        """Queue its failed runs again."""
        return self._with_runs(self._call("POST", _path(experiment_id, "retry")), runs)

    def delete(self, experiment_id: str) -> None:
        """Stop it, and remove it with its result rows."""
        with self._answer("DELETE", _path(experiment_id)):
            pass

    def results(self, **filters: Any) -> list[Document]:
        """Return every row that matches. A filter takes one value or a list."""
        return self._all("/results", filters)

    def export(self, file: File, format: str | None = None, **filters: Any) -> None:
        """Write every row that matches, as `csv` or `parquet`. A .parquet path needs no format."""
        self._download("/results", query(filters, format=_file_format(file, format)), file)

    def examples(self, experiment_id: str, **filters: Any) -> list[Document]:
        """Return each image's outcome. The filters are those of `results`."""
        return self._all(_path(experiment_id, "examples"), filters)

    def export_examples(
        self, experiment_id: str, file: File, format: str | None = None, **filters: Any
    ) -> None:
        """Write `examples` to a file, as `export` does."""
        params = query(filters, format=_file_format(file, format))
        self._download(_path(experiment_id, "examples"), params, file)

    def dataframe(self, **filters: Any) -> "pandas.DataFrame":
        """Return `results` as a DataFrame, which has its columns even when no row matches."""
        try:
            import pandas
        except ImportError as error:
            raise ImportError(
                "Client.dataframe needs pandas: pip install pandas. Client.results gives the same "
                "rows without it."
            ) from error
        self.export(file := io.BytesIO(), "parquet", **filters)
        frame = pandas.read_parquet(file)
        for name in ("warnings", "details"):
            frame[name] = frame[name].astype(object).map(json.loads)
        return frame

    def tables(self, **filters: Any) -> list[Document]:
        """Return a table of algorithm by held-out domain for each thing measured."""
        return self._all("/tables", filters)

    def table(self, format: str = "markdown", *, spread: str = "std", **filters: Any) -> str:
        """Return the tables as text. ± is `std`, `sem` or `population_sem`."""
        if format.lower() == "json":
            raise ValueError("table gives markdown, latex or csv. For JSON, call tables.")
        return self._content("/tables", query(filters, format=format, spread=spread)).decode()

    def compare(
        self, first: str, second: str, *, by: str = "algorithm", **filters: Any
    ) -> list[Document]:
        """Compare two algorithms or, by `model_id`, two uploads, as first minus second."""
        return self._all("/comparisons", filters | {by: [first, second]})

    def certificates(self, experiment_id: str) -> list[Document]:
        """Return the certified-accuracy curves, with their envelopes over σ."""
        return self._all(_path(experiment_id, "certificates"), {})

    def distances(self, experiment_id: str) -> list[Document]:
        """Return each distance between domains, beside the gap in robustness."""
        return self._all(_path(experiment_id, "distances"), {})

    def figures(self, experiment_id: str, **filters: Any) -> list[Document]:
        """List the figures that the matching runs have data for."""
        found = self._call("GET", _path(experiment_id, "figures"), params=query(filters))
        return list(found["items"])

    def figure(self, experiment_id: str, name: str, format: str = "svg", **filters: Any) -> bytes:
        """Return one of `figures`, as `svg`, `png` or `pdf`."""
        return self._content(_path(experiment_id, "figures", name), query(filters, format=format))

    def summary(self, experiment_id: str) -> Document:
        """Return what the experiment has found: `sentences`, `doubts` and their figures."""
        found: Document = self._call("GET", _path(experiment_id, "summary"))
        return found

    def paper(self, experiment_id: str) -> dict[str, bytes]:
        """Return LaTeX tables, figures, a methods paragraph and BibTeX, by file name."""
        with ZipFile(io.BytesIO(self._content(_path(experiment_id, "paper"), {}))) as archive:
            return {Path(name).name: archive.read(name) for name in archive.namelist()}

    def report(self, experiment_id: str) -> str:
        """Return the report, as one self-contained HTML page."""
        return self._content(_path(experiment_id, "report"), {}).decode()

    def workers(self) -> list[Document]:
        return self._all("/workers", {})

    def require_ready(self) -> None:
        """Raise `ServiceError`, with the cause, unless the database and the broker answer."""
        self._call("GET", "/readyz")

    def _with_runs(self, experiment: Document, wanted: bool) -> Document:
        runs = experiment["runs"] if wanted else []
        if wanted and (cursor := experiment["next_runs"]):
            runs += self._all(_path(experiment["id"], "runs"), {}, cursor=cursor)
        return experiment | {"runs": runs, "next_runs": None}


def _file_format(file: File, format: str | None) -> str:
    if format is None:
        suffix = Path(file).suffix.lower() if isinstance(file, str | PathLike) else ""
        format = suffix[1:] if suffix in (".parquet", ".json") else "csv"
    if format.lower() == "json":  # the answer would be only the first page
        raise ValueError("export writes csv or parquet. For JSON, call results or examples.")
    return format


def _path(*parts: str) -> str:
    return "/experiments/" + "/".join(quote(part, safe="") for part in parts)
