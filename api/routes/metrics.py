"""Prometheus metrics. Those of runs and workers come from the database, so one target has all."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import get_args

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from shiftproof.api.dependencies import Services, Shared
from shiftproof.store.queue import workers
from shiftproof.store.queue.stats import queue_stats

router = APIRouter(tags=["operations"])


@dataclass(frozen=True)
class _Gauges(Collector):
    services: Services

    def collect(self) -> Iterator[GaugeMetricFamily]:
        counted = queue_stats(self.services.database)
        statuses = Counter(worker.status for worker in workers.listed(self.services.database))
        present = {str(status): statuses[status] for status in get_args(workers.WorkerStatus)}
        yield _labelled("runs", "Runs and draws", "status", counted.runs)
        yield _labelled("queued_runs", "Runs that wait", "dataset", counted.queued_by_dataset)
        yield _labelled("attempts", "Attempts that have ended", "outcome", counted.attempts)
        yield _labelled("workers", "Places for a run", "status", present)
        for name, meaning, value in (
            ("longest_wait_seconds", "Age of the oldest queued run", counted.longest_wait),
            ("lapsed_leases", "Running runs whose worker is silent", counted.lapsed_leases),
            ("broker_up", "Whether the broker answers", self.services.broker.declare_queue()),
        ):
            yield GaugeMetricFamily(f"shiftproof_{name}", meaning, float(value))


def _labelled(name: str, meaning: str, label: str, values: Mapping[str, int]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"shiftproof_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(services: Shared) -> Response:
    """Return the service's metrics in Prometheus's text format."""
    text = generate_latest(_Gauges(services)) + generate_latest(services.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
