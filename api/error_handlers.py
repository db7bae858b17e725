"""Every error leaves as an RFC 9457 problem document."""

import json
import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from sqlalchemy.exc import DBAPIError, OperationalError
from starlette.exceptions import HTTPException

from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.errors import InputError
from shiftproof.store.artifacts.storage import FULL, ArtifactsError
from shiftproof.store.db.database import explain, is_full
from shiftproof.store.db.errors import ConflictError, NotFoundError

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_MAX_FAULTS = 20


class Fault(BaseModel):
    field: str
    message: str
    choices: list[str] = []


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[Fault] = []


def _documented() -> dict[str, Any]:
    schema = Problem.model_json_schema()
    schema["properties"]["errors"]["items"] = schema.pop("$defs")["Fault"]
    return {"description": "A problem document", "content": {MEDIA_TYPE: {"schema": schema}}}


DOCUMENTED: dict[int | str, dict[str, Any]] = {"4XX": _documented(), "5XX": _documented()}


def problem(
    status: int,
    detail: str,
    faults: Sequence[Fault] = (),
    headers: Mapping[str, str] | None = None,
) -> Response:
    document = Problem(
        title=HTTPStatus(status).phrase, status=status, detail=detail, errors=list(faults)
    )
    return Response(json.dumps(document.model_dump()), status, headers, MEDIA_TYPE)


def database_down(error: DBAPIError) -> Response:
    log.error(explain(error))
    if is_full(error):
        return problem(507, f"{explain(error)} Nothing was stored.")
    return problem(503, "The database does not answer. Try again; the API's log has the cause.")


def install(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    def invalid_request(_: Request, error: RequestValidationError) -> Response:
        return _unprocessable([_fault(found) for found in error.errors()[:_MAX_FAULTS]])

    @app.exception_handler(InputError)
    def invalid_input(_: Request, error: InputError) -> Response:
        return _unprocessable([Fault(field=error.field, message=str(error), choices=error.choices)])

    @app.exception_handler(NotFoundError)
    def not_found(_: Request, error: NotFoundError) -> Response:
        return problem(404, str(error))

    @app.exception_handler(ConflictError)
    def conflict(_: Request, error: ConflictError) -> Response:
        return problem(409, str(error))

    @app.exception_handler(HTTPException)
    def refused(_: Request, error: HTTPException) -> Response:
        return problem(error.status_code, error.detail, headers=error.headers)

    @app.exception_handler(OperationalError)
    def outage(_: Request, error: OperationalError) -> Response:
        return database_down(error)

    @app.exception_handler(ArtifactsError)
    def store_down(_: Request, error: ArtifactsError) -> Response:
        log.error("%s", error)
        return problem(503, "The artifact store does not answer. The API's log has the cause.")

    @app.exception_handler(OSError)
    def disk_full(_: Request, error: OSError) -> Response:
        if error.errno not in FULL:
            raise error
        log.error("%s", error)
        return problem(507, "The service's disk is full. Nothing was stored.")

    @app.exception_handler(Exception)
    def unexpected(_: Request, error: Exception) -> Response:
        return problem(500, "The request failed unexpectedly. The API's log has the cause.")


def _unprocessable(faults: list[Fault]) -> Response:
    lines = (
        f"{fault.field}: {fault.message}" if fault.field else fault.message for fault in faults
    )
    return problem(422, "\n".join(lines), faults)


def _fault(found: Mapping[str, Any]) -> Fault:
    path = [part for part in found["loc"][1:] if isinstance(part, str)]
    cause = found.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        field = ".".join([*path, cause.field] if cause.field else path)
        return Fault(field=field, message=str(cause), choices=cause.choices)
    if found["type"] == "missing" and path in ([], ["dataset"]):
        message = f"a spec must name its dataset. Choose from: {', '.join(DATASETS.offered)}."
        return Fault(field="dataset", message=message, choices=DATASETS.offered)
    return Fault(field=".".join(path), message=f"{found['msg']}.")
