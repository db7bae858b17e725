"""Result rows, and the filters that find them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field
from sqlalchemy import ColumnElement, RowMapping, Select, case, func, select

from shiftproof.core.catalogue import corruptions
from shiftproof.core.catalogue.algorithms import ALGORITHMS
from shiftproof.core.catalogue.attacks import NORMS
from shiftproof.core.catalogue.backbones import find_backbone
from shiftproof.core.catalogue.configs import PROTOCOLS, PUBLISHED
from shiftproof.core.catalogue.datasets import DATASETS
from shiftproof.core.catalogue.distances import is_model_id
from shiftproof.core.catalogue.search import SELECTIONS
from shiftproof.core.catalogue.smoothings import SMOOTHINGS
from shiftproof.core.errors import InputError
from shiftproof.core.text import numbers
from shiftproof.core.text.names import normalise_name
from shiftproof.spec.field_types import Real, Section, Text, parsed, whole
from shiftproof.spec.kinds.registry import metrics
from shiftproof.spec.schema import ALL
from shiftproof.store.db.database import Database
from shiftproof.store.db.paging import Rows, fetch_page
from shiftproof.store.db.tables import models, results

TRAINED, UPLOADED, IMPORTED = ORIGINS = ("trained", "uploaded", "imported")
PLAIN, IS_PLAIN = "none", results.c.corruption.is_(None)
EXPORT_PAGE = 5000
_RECIPE = func.coalesce(
    results.c.details["recipe"].as_string(),
    case((results.c.origin == TRAINED, PUBLISHED), else_=""),
)


class Result(BaseModel):
    """One figure, with all that identifies it."""

    experiment_id: str
    run_id: str
    model_id: str
    evaluation_id: str = Field(description="Shared by rows that come from the same measurement")
    origin: str = Field(description=f"One of: {', '.join(ORIGINS)}")
    dataset: str
    algorithm: str
    backbone: str
    held_out: str
    seed: int
    selection: str
    train_epsilon: float | None
    setting_id: str = Field(description="Equal for rows that differ only in seed and domains")
    environment: str
    role: str
    epsilon: float | None
    norm: str | None
    sigma: float | None
    smoothing: str | None
    radius: float | None
    metric: str
    value: float
    n: int | None = Field(description="Null for an imported figure whose split's size is unknown")
    ci_low: float | None = Field(description="Null for a distance, and without `n`")
    ci_high: float | None
    warnings: list[str]
    details: dict[str, Any]
    protocol: str = Field(
        description=f"One of: {', '.join(PROTOCOLS)}; empty where no model was selected"
    )
    balanced: float | None = Field(description="An accuracy's mean over the classes")
    balanced_ci_low: float | None
    balanced_ci_high: float | None
    recipe: str = Field(description="published or tuned; empty where nothing was trained here")
    corruption: str | None = Field(description="Null where the images are as they came")
    severity: int | None


def _spelled_as(names: Sequence[str] | Callable[[], Iterable[str]]) -> AfterValidator:
    """Correct the spelling of known names. Any other value is kept, and matches nothing."""

    def respell(given: list[str]) -> list[str]:
        known = {normalise_name(name): name for name in (names() if callable(names) else names)}
        return [known.get(normalise_name(value), value) for value in given]

    return AfterValidator(respell)


def foreign_name(name: str) -> str:
    """Return how an imported name that the catalogue lacks is stored."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _algorithms(given: list[str]) -> list[str]:
    known = {normalise_name(name): name for name in ALGORITHMS.names}
    return [known.get(normalise_name(name), foreign_name(name)) for name in given]


def _datasets(given: list[str]) -> list[str]:
    folded = set(map(normalise_name, given))
    known = [name for name in DATASETS.names if normalise_name(name) in folded] if given else []
    return sorted({*given, *known, *folded, *map(foreign_name, given)})


def _domains(given: list[str]) -> list[str]:
    # A letter can stand for a different domain in each dataset.
    if ALL in map(normalise_name, given):
        return []
    found = set(given)
    for dataset in DATASETS:
        for name in given:
            with suppress(InputError):
                found.add(dataset.domain(name))
    return sorted(found)


def _backbones(given: list[str]) -> list[str]:
    found = set(given)
    for name in given:
        with suppress(InputError):
            found.add(find_backbone(name).name)
    return sorted(found)


def _corruptions(given: list[str]) -> list[str]:
    found = set()
    for name in given:
        try:
            found.update(corruptions.named([name]))
        except InputError:
            found.add(PLAIN if normalise_name(name) == PLAIN else name)
    return sorted(found)


Algorithms = Annotated[list[Text], AfterValidator(_algorithms)]


class Filters(Section):
    """A row must match every filter, and any one of a filter's values."""

    experiment_id: list[Text] = []
    run_id: list[Text] = []
    model_id: list[Text] = []
    evaluation_id: list[Text] = []
    origin: Annotated[list[Text], _spelled_as(ORIGINS)] = []
    dataset: Annotated[list[Text], AfterValidator(_datasets)] = []
    algorithm: Algorithms = []
    backbone: Annotated[list[Text], AfterValidator(_backbones)] = []
    held_out: Annotated[list[Text], AfterValidator(_domains)] = []
    seed: list[Annotated[int, parsed(numbers.seed)]] = []
    selection: Annotated[list[Text], _spelled_as(SELECTIONS)] = []
    protocol: Annotated[list[Text], _spelled_as(PROTOCOLS)] = []
    train_epsilon: list[Real] = []
    setting_id: list[Text] = []
    environment: Annotated[list[Text], AfterValidator(_domains)] = []
    role: Annotated[list[Text], _spelled_as(["source", "target"])] = []
    epsilon: list[Real] = []
    norm: Annotated[list[Text], _spelled_as(NORMS)] = []
    sigma: list[Real] = []
    smoothing: Annotated[list[Text], _spelled_as(SMOOTHINGS.names)] = []
    radius: list[Real] = []
    metric: Annotated[list[Text], _spelled_as(lambda: metrics(None))] = []
    corruption: Annotated[list[Text], AfterValidator(_corruptions)] = Field(
        [], description=f"A name, a group, {ALL}, or {PLAIN} for the images as they came"
    )
    severity: list[Annotated[int, whole(1, len(corruptions.SEVERITIES))]] = []

    @property
    def picks_corruptions(self) -> bool:
        return bool(self.corruption or self.severity)


class FiltersWithClean(Filters):
    with_clean: bool = Field(False, description="With epsilon: keep those runs' clean rows too")


def conditions(filters: Filters) -> list[ColumnElement[bool]]:
    given = {name: getattr(filters, name) for name in Filters.model_fields}
    found = {name: _condition(name, values) for name, values in given.items() if values}
    if isinstance(filters, FiltersWithClean) and filters.with_clean and filters.epsilon:
        other = results.alias("other")
        attacked = select(other.c.run_id).where(other.c.epsilon.in_(filters.epsilon))
        found["epsilon"] |= (results.c.metric == "clean") & results.c.run_id.in_(attacked)
    return list(found.values())


def _condition(name: str, values: list[Any]) -> ColumnElement[bool]:
    if name == "model_id":
        return _of_models(values)
    listed = results.c[name].in_(values)
    return listed | IS_PLAIN if name == "corruption" and PLAIN in values else listed


def _of_models(given: list[str]) -> ColumnElement[bool]:
    """Match models by their ids, and uploads by their names too."""
    names = [each.strip() for each in given]
    ids = [each.lower() for each in names]
    if all(map(is_model_id, ids)):
        return results.c.model_id.in_(ids)
    # One list, since Postgres would use no index for either side of an OR.
    wanted = models.c.name.in_(names) | models.c.id.in_(ids)
    return results.c.model_id.in_(select(models.c.id).where(wanted))


def matching(filters: Filters, after: int | None) -> Select[*tuple[Any, ...]]:
    """Return the query for the rows that match, in order, after a position."""
    query = select(results, _RECIPE.label("recipe")).where(*conditions(filters))
    if after is not None:
        query = query.where(results.c.serial > after)
    return query.order_by(results.c.serial)


def page(database: Database, filters: Filters, limit: int, after: int | None) -> Rows:
    with database.read_by_index() as connection:
        return fetch_page(connection, matching(filters, after), limit)


def every_page(
    database: Database, filters: Filters, after: int | None
) -> Iterator[Sequence[RowMapping]]:
    """Yield every page that matches, with no transaction held open between them."""
    while True:
        rows, after = page(database, filters, EXPORT_PAGE, after)
        yield rows
        if after is None:
            return
