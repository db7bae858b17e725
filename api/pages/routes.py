"""The web pages. They are for people, so the OpenAPI document leaves them out."""

from fastapi import APIRouter

from shiftproof.api.pages import (
    experiments,
    explorer,
    findings,
    form,
    reference,
    runs,
    session,
    workers,
)

router = APIRouter(include_in_schema=False)
for module in (experiments, findings, runs, form, explorer, workers, reference, session):
    router.include_router(module.router)
