"""Check an uploaded file against its backbone. This is the only place that unpickles one."""

import os
import signal
import sys
from contextlib import closing

from sqlalchemy.exc import OperationalError

from shiftproof.core.errors import ShiftproofError
from shiftproof.core.formats.readers import read_weights
from shiftproof.core.networks.state_dict import fitted
from shiftproof.spec.model_card import MODEL_CARD
from shiftproof.store.artifacts.scratch import scratch
from shiftproof.store.artifacts.storage import Artifacts, ArtifactsError, LostError
from shiftproof.store.db.database import Database
from shiftproof.store.db.tables import Readiness, models
from shiftproof.store.models import cache, uploaded_models
from shiftproof.store.redaction import redact
from shiftproof.store.settings import Settings, load_settings
from shiftproof.worker.processes import when_orphaned


def inspect(settings: Settings, database: Database, artifacts: Artifacts, model_id: str) -> None:
    """Check an upload, and leave it ready or refused unless the store or the disk fails."""
    row = cache.find(database, models, model_id)
    if row is None or row["status"] != Readiness.CHECKING:
        return
    try:
        with scratch(settings) as folder:
            with (path := folder / "weights").open("wb") as file:
                file.writelines(artifacts.stream(row["artifact"]))
            network = fitted(read_weights(path), MODEL_CARD.validate_python(row["recipe"]))
        content = network.to_checked_bytes()
    except (ArtifactsError, OSError):
        raise
    except LostError as error:
        cure = "Give the API and every worker the same SHIFTPROOF_ARTIFACTS_URL, and add it again."
        uploaded_models.refuse(database, artifacts, model_id, f"{error} {cure}")
    except ShiftproofError as error:  # a backbone's own errors speak of a spec's fields
        cause = str(error).replace("train.image_size", "image_size")
        uploaded_models.refuse(database, artifacts, model_id, cause)
    except Exception as error:
        cause = f"the file does not give a working network ({type(error).__name__}: {error})."
        uploaded_models.refuse(database, artifacts, model_id, cause)
    else:
        uploaded_models.accept(database, artifacts, model_id, content)


def main() -> None:
    when_orphaned(lambda: os.killpg(os.getpid(), signal.SIGKILL))
    settings = load_settings()
    with closing(Database(settings.database_url)) as database:
        try:
            inspect(settings, database, Artifacts(settings.artifacts_url), sys.argv[1])
        except (ArtifactsError, OperationalError) as error:  # no fault of the file's
            print(redact(str(error)), file=sys.stderr)
            sys.exit(os.EX_TEMPFAIL)


if __name__ == "__main__":
    main()
