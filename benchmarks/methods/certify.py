"""`sequential` beside `fixed`, at 100,000 samples and α 0.001."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import NormalDist, fmean

import torch
from torch import Tensor, nn

from shiftproof.benchmarks.methods import zoo
from shiftproof.benchmarks.methods.bench import Bench, Cost, Entry, compared, metered, overall
from shiftproof.core.catalogue.smoothings import FIXED, SEQUENTIAL, SMOOTHINGS
from shiftproof.core.library import certify

LOG = "smoothing-logs/imagenet.csv"
_SIGMA = 0.25
# The log rounds to five places, and a probability of 0 or 1 has no finite distance.
_LEAST = 1e-7


class _Boundary(nn.Module):
    """A linear classifier whose boundary lies `distance` from the image 0.5."""

    distance = 0.0

    def forward(self, images: Tensor) -> Tensor:
        lead = images - 0.5 + self.distance
        return torch.cat([lead, -lead], dim=1)


def run(bench: Bench) -> Iterator[Entry]:
    chosen = bench.chosen(["replay", "trained"])
    if "replay" in chosen:
        if (bench.data / LOG).is_file():
            yield from _replays(bench)
        else:
            bench.say(f"Left out replay: {LOG} is not under SHIFTPROOF_DATA")
    if "trained" in chosen:
        yield from _trained(bench)


def _questions(sigma: float) -> dict[str, list[float]]:
    reaches = SMOOTHINGS["pixel"].default_reaches
    return {"default radii": [sigma * reach for reach in reaches], "radius σ": [sigma]}


def _replays(bench: Bench) -> Iterator[Entry]:
    chances = defaultdict(list)
    with (bench.data / LOG).open(newline="") as file:
        for row in csv.DictReader(file):
            chances[float(row["sigma"])].append(min(max(float(row["p_label"]), _LEAST), 1 - _LEAST))
    found = defaultdict(list)
    for sigma, listed in chances.items():
        bench.say(f"Replaying σ {sigma:g}")
        distances = [sigma * NormalDist().inv_cdf(p) for p in listed] * (3 if bench.full else 1)
        peer = _replayed(distances, sigma, [0], FIXED)
        for question, radii in _questions(sigma).items():
            entry = _entry(_replayed(distances, sigma, radii, SEQUENTIAL), peer, radii)
            # This model costs next to nothing, so its wall time says nothing of a real one's.
            del entry["seconds"], entry["peer_seconds"]
            entry["speedup"] = entry["pass_ratio"]
            found[question].append(entry)
            yield {"case": f"replay, σ {sigma:g}, {question}"} | entry
    for question, entries in found.items():
        losses = list(map(fmean, zip(*(each["points_lost"] for each in entries), strict=True)))
        yield {"case": f"replay, mean, {question}"} | overall(entries) | _losses(losses)


def _replayed(
    distances: Sequence[float], sigma: float, radii: list[float], method: str
) -> tuple[Tensor, Cost]:
    model, image, label, found = _Boundary(), torch.full((1, 1), 0.5), torch.tensor([0]), []
    with metered(model) as cost:
        for seed, distance in enumerate(distances):
            model.distance = distance
            found.append(
                certify(model, image, label, sigma=sigma, radii=radii, method=method, seed=seed)
            )
    samples = sum(int(report.samples) for report in found)
    return torch.cat([report.radius for report in found]), Cost(cost.seconds, samples)


def _trained(bench: Bench) -> Iterator[Entry]:
    specimen = zoo.on_digits(bench, "erm", 30 if bench.full else 15, _SIGMA)
    model = specimen.model.to(bench.device)

    def certified(radii: list[float], method: str) -> tuple[Tensor, Cost]:
        bench.say(f"Certifying with {method}")
        with metered(model) as cost:
            report = certify(
                model, specimen.images, specimen.labels, sigma=_SIGMA, radii=radii, method=method
            )
        return report.radius, Cost(cost.seconds, int(report.samples.sum()))

    peer = certified([0], FIXED)
    for question, radii in _questions(_SIGMA).items():
        entry = _entry(certified(radii, SEQUENTIAL), peer, radii)
        yield {"case": f"trained, σ {_SIGMA:g}, {question}", "model": specimen.about} | entry


def _entry(ours: tuple[Tensor, Cost], peer: tuple[Tensor, Cost], radii: list[float]) -> Entry:
    n = len(ours[0])
    lost = [100 * (int((peer[0] >= r).sum()) - int((ours[0] >= r).sum())) / n for r in radii]
    return compared(ours[1], peer[1]) | {"n": n} | _losses(lost)


def _losses(lost: list[float]) -> Entry:
    return {"points_lost": lost, "most_points_lost": max(lost)}
