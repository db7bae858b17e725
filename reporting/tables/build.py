"""From rows to cells and averages."""

from collections.abc import Callable, Mapping, Sequence
from math import sqrt
from statistics import fmean
from typing import NamedTuple

from shiftproof.reporting.tables.labels import about, named
from shiftproof.reporting.tables.notes import missing_warning, notes
from shiftproof.reporting.tables.published import published
from shiftproof.reporting.tables.schema import Entry, Line, Missing, Summary, Table
from shiftproof.store.db.database import Database
from shiftproof.store.results.queries import Filters
from shiftproof.store.results.series import Series, TableKey, Trial, domains_of
from shiftproof.store.results.table_data import gather


class _Figure(NamedTuple):
    value: float
    n: int | None
    ci_low: float | None = None
    ci_high: float | None = None


_BySeed = dict[int, _Figure]


class _Cell(NamedTuple):
    target: _BySeed
    source: _BySeed
    warnings: list[str]


def build_tables(database: Database, filters: Filters) -> list[Table]:
    """Build a table for each thing measured. Raises `InputError` if the filters match too much."""
    tables = (_table(subject, members) for subject, members in gather(database, filters).items())
    return [table for table in tables if table.lines]


def _table(subject: TableKey, members: Sequence[Series]) -> Table:
    domains = domains_of(members)
    cells = {series.setting_id: _cells(series, domains) for series in members}
    wanted = set().union(*cells.values(), *(series.intended for series in members))
    columns = [name for name in domains if name in wanted]
    settings = named(subject, members)
    lines = [
        Line(
            **vars(setting),
            cells={name: _entry(cell) for name, cell in own.items()},
            average=_average(own, columns),
            published=published(subject, series, columns),
        )
        for series, setting in settings
        if (own := cells[series.setting_id])
    ]
    missing = [
        Missing(**setting.model_dump(exclude={"settings"}), held_out=name, seeds=sorted(seeds))
        for series, setting in settings
        for name in domains
        if (seeds := series.missing.get(name))
    ]
    return Table(
        **vars(about(subject, members)),
        held_out=columns,
        lines=lines,
        missing=missing,
        notes=notes(subject.origin, lines, missing, columns, domains),
    )


def _cells(series: Series, domains: Sequence[str]) -> dict[str, _Cell]:
    cells = {
        name: _cell(series.trials.get(name, {}), name, series.sources(name)) for name in domains
    }
    for name, seeds in series.missing.items():
        cells[name].warnings.append(missing_warning(seeds))
    return {name: cell for name, cell in cells.items() if cell.target or cell.source}


def _cell(trials: Mapping[int, Trial], held_out: str, sources: Sequence[str]) -> _Cell:
    target, source, warnings = {}, {}, set()
    for seed, trial in trials.items():
        if row := trial.get(held_out):
            target[seed] = _Figure(row.value, row.n, row.ci_low, row.ci_high)
        # Else a filter has left some out, or this run of an uploaded model had other sources.
        unscored = next(iter(trial.values())).unscored or ()
        scored = [name for name in sources if name not in unscored]
        if scored and trial.keys() - {held_out} == set(scored):
            source[seed] = _mean([_Figure(trial[name].value, trial[name].n) for name in scored])
        warnings |= {warning for each in trial.values() for warning in each.warnings}
    return _Cell(target, source, sorted(warnings))


def _average(cells: Mapping[str, _Cell], columns: Sequence[str]) -> Entry | None:
    if len(cells) < len(columns):
        return None
    target = _across([cell.target for cell in cells.values()])
    source = _across([cell.source for cell in cells.values()])
    warnings = sorted({warning for cell in cells.values() for warning in cell.warnings})
    return _entry(_Cell(target, source, warnings)) if target or source else None


def _across(columns: Sequence[_BySeed]) -> _BySeed:
    """Return each seed's mean over the domains.

    With uneven seeds there is none: leaving out a seed that lacks a cell would also hide the
    cells that it has, and those may be its poor ones.
    """
    if any(column.keys() != columns[0].keys() for column in columns):
        return {}
    return {seed: _mean([column[seed] for column in columns]) for seed in columns[0]}


def _mean(figures: Sequence[_Figure]) -> _Figure:
    if len(figures) == 1:
        return figures[0]
    return _Figure(fmean([each.value for each in figures]), _size(sum, figures))


def _size(combine: Callable[[list[int]], int], figures: Sequence[_Figure]) -> int | None:
    known = [each.n for each in figures if each.n is not None]
    return combine(known) if len(known) == len(figures) else None


def _entry(cell: _Cell) -> Entry:
    gaps = {
        seed: _Figure(source.value - target.value, _size(sum, [source, target]))
        for seed, source in cell.source.items()
        if (target := cell.target.get(seed))
    }
    return Entry(
        target=_summary(cell.target),
        source=_summary(cell.source),
        gap=_summary(gaps),
        warnings=cell.warnings,
    )


def _summary(by_seed: _BySeed) -> Summary | None:
    if not by_seed:
        return None
    figures, count = list(by_seed.values()), len(by_seed)
    mean = fmean([each.value for each in figures])
    squares = sum((each.value - mean) ** 2 for each in figures)
    std = sqrt(squares / (count - 1)) if count > 1 else None
    return Summary(
        mean=mean,
        std=std,
        sem=None if std is None else std / sqrt(count),
        population_sem=None if std is None else sqrt(squares) / count,
        seeds=sorted(by_seed),
        n=_size(min, figures),
        ci_low=figures[0].ci_low if count == 1 else None,
        ci_high=figures[0].ci_high if count == 1 else None,
    )
