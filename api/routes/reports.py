"""An experiment's report."""

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from shiftproof.api.reports.report.page import POLICY, write_report
from shiftproof.api.services import Shared

router = APIRouter(tags=["results"])


@router.get("/experiments/{experiment_id}/report", response_class=HTMLResponse)
def show_report(experiment_id: str, services: Shared) -> HTMLResponse:
    """One self-contained page that answers the four questions from the runs that have succeeded."""
    page = write_report(services, experiment_id)
    headers = {
        "Content-Security-Policy": POLICY,
        # The id is plain, or the experiment would not have been found.
        "Content-Disposition": f'inline; filename="report-{experiment_id}.html"',
    }
    return HTMLResponse(page, headers=headers)
