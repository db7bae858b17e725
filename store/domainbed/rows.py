"""What a rule chose, as a run that has succeeded and its result rows."""

from collections.abc import Iterator
from typing import Any

from shiftproof.core.analysis.intervals import interval
from shiftproof.core.catalogue.algorithms import ALGORITHMS
from shiftproof.core.catalogue.configs import PUBLISHED, AttackSettings, RunSettings, TrainingConfig
from shiftproof.core.catalogue.search import ORACLE
from shiftproof.core.hashing import digest
from shiftproof.store.db.tables import Status
from shiftproof.store.domainbed.selection import Choice
from shiftproof.store.domainbed.sweeps import Sweep
from shiftproof.store.results.queries import IMPORTED

Row = dict[str, Any]


def run_row(sweep: Sweep, choice: Choice) -> Row:
    """Return the row of an imported run. A number that the records do not give is 0."""
    log, size = choice.draw.log, choice.draw.log.hparams.get("batch_size")
    recipe = TrainingConfig(
        **_of_model(sweep, choice),
        weights="unknown",
        steps=log.args.steps or max(log.steps) + 1,
        batch_size=size if isinstance(size, int) else 0,
        image_size=0,
        checkpoint_every=log.args.checkpoint_freq or 0,
        hparams={name: each for name, each in log.hparams.items() if type(each) in (int, float)},
        selection_metric="clean",
        epsilon=None,
        norm=None,
        sigma=None,
        smoothing=None,
        draw=choice.draw.number,
    )
    return {
        "settings": RunSettings(recipe, AttackSettings((), 0, "linf"), None, len(choice.rivals)),
        "status": Status.SUCCEEDED,
        "progress": 1,
        # By `logs`, a later import knows this one for a part of itself.
        "choice": {
            "draw": choice.draw.number,
            "ranking": [],
            "logs": [each.log.id for each in choice.rivals],
        },
    }


def result_rows(sweep: Sweep, choice: Choice, draws: int, name: str) -> Iterator[Row]:
    """Yield a choice's result rows. `draws` is the most that any of the sweep's searches has."""
    log, step, target = choice.draw.log, choice.step, choice.draw.target
    details = {
        "import": name,
        "file": log.file,
        "draw": choice.draw.number,
        "step": step,
        "score": choice.score,
        "draws": len(choice.rivals),
        "hparams": log.hparams,
        "sweep": sweep.settings | {"draws": draws},
    }
    shared = _of_model(sweep, choice) | {
        "origin": IMPORTED,
        "model_id": "",
        "evaluation_id": "",
        "setting_id": digest([sweep.dataset, sweep.algorithm, sweep.settings, choice.selection]),
        "metric": "clean",
        "protocol": PUBLISHED,
        "warnings": list(_warnings(sweep, choice, draws)),
        "details": details,
    }
    for at, domain in enumerate(sweep.domains):
        role = "target" if at == target else "source"
        value = log.inside(step, at) if at == target else log.outside(step, at)
        n = sweep.sizes.get((at, role))
        low, high = interval(round(value * n), n) if n else (None, None)
        figure = {"value": value, "n": n, "ci_low": low, "ci_high": high}
        yield shared | figure | {"environment": domain, "role": role}


def _of_model(sweep: Sweep, choice: Choice) -> Row:
    return {
        "dataset": sweep.dataset,
        "algorithm": sweep.algorithm,
        "backbone": sweep.settings["backbone"],
        "held_out": sweep.domains[choice.draw.target],
        "seed": choice.trial,
        "selection": choice.selection,
    }


def _warnings(sweep: Sweep, choice: Choice, draws: int) -> Iterator[str]:
    if choice.selection == ORACLE:
        yield "oracle: the draw was chosen on the held-out domain, so this figure flatters"
    if choice.unfinished:
        yield f"unfinished_runs: {choice.unfinished} of the runs that it rests on stopped early"
    if len(choice.rivals) < draws:
        yield f"fewer_draws: it was chosen from {len(choice.rivals)} of the sweep's {draws} draws"
    if sweep.settings["task"] == "domain_adaptation":
        yield "domain_adaptation: training saw unlabelled images of the held-out domain"
    if sweep.algorithm in ALGORITHMS.names and ALGORITHMS[sweep.algorithm].adversarial:
        yield (
            "unknown_metric: forks that train adversarially may record accuracy under attack "
            "where DomainBed records clean accuracy"
        )
