"""Further services beside a test's own, and the command within the test's process."""

import shutil
from contextlib import closing, contextmanager
from typing import NamedTuple

import pytest
from fastapi.testclient import TestClient

from shiftproof.api.app import create_app
from shiftproof.cli.main import main
from shiftproof.store.artifacts import references
from shiftproof.store.artifacts.storage import Artifacts
from shiftproof.store.db.database import Database
from shiftproof.store.settings import Settings
from support.uploads import add_dataset, upload


class Service(NamedTuple):
    api: TestClient
    settings: Settings
    database: Database

    @property
    def store(self):
        return Artifacts(self.settings.artifacts_url)

    def lost(self):
        return references.lost(self.database, self.store, checksums=True)

    def fill(self):
        """Give it the dataset `mine` and the upload `net`."""
        add_dataset(self.api)
        upload(*self)


@contextmanager
def service(settings, template=None):
    """Its SQLite file begins as a copy of the template, if there is one."""
    with (
        closing(Database(settings.database_url)) as database,
        TestClient(create_app(settings), "http://localhost") as api,
    ):
        if template:
            shutil.copy(template, database.file)
        yield Service(api, settings, database)


def run_command(capsys, settings, *arguments):
    """Its exit status, and all that it printed."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ending:  # noqa: PT012
        for name in settings.model_fields_set:
            patch.setenv(f"SHIFTPROOF_{name.upper()}", str(getattr(settings, name)))
        patch.setattr("sys.argv", ["shiftproof", *map(str, arguments)])
        main()
    return ending.value.code, "".join(capsys.readouterr())
