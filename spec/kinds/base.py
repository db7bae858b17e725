"""`EvaluationKind` and `Metric`: the declaration of a kind of evaluation. It needs no torch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from shiftproof.core.catalogue.configs import OptionSettings, RunSettings
from shiftproof.core.text.numbers import percent
from shiftproof.spec.field_types import SpecSection, as_flag

if TYPE_CHECKING:
    from shiftproof.spec.schema import Spec

Fields = dict[str, Any]
Epsilons = Sequence[float | None]

# What one evaluation stores of an image, beside its scores for each class.
_OUTCOME_BYTES = 80


@dataclass(frozen=True)
class Metric:
    """One value of the `metric` column. The defaults describe an accuracy."""

    name: str
    title: str
    # A share from 0 to 1, which is printed in percent.
    percent: bool = True
    # A share of right answers, so its rows also have `balanced`.
    accuracy: bool = True
    # A higher value means a better model, so a trust check can put it in doubt.
    score: bool = True
    bound: Literal["upper", "lower"] | None = None
    # The column that tells its rows in one run and environment apart.
    axis: Literal["epsilon", "radius"] | None = None
    # Of those that an experiment has, pages and figures open on the highest.
    strength: int = 0
    # How to print one that is not in percent.
    digits: str = ".3f"

    def format(self, value: float) -> str:
        return percent(value) if self.percent else f"{value:z{self.digits}}"


class RowKey(NamedTuple):
    """The columns that say what a result row measures."""

    metric: str
    epsilon: float | None = None
    norm: str | None = None
    sigma: float | None = None
    smoothing: str | None = None
    radius: float | None = None
    corruption: str | None = None
    severity: int | None = None


@dataclass(frozen=True)
class EvaluationKind:
    """A kind of evaluation, which a spec asks for as `evaluate.NAME`.

    It adds one run to each model of the grid, and gives one row for each metric and environment.
    A subclass overrides what differs. `config` is a run's `measure`.
    """

    name: str
    metrics: tuple[Metric, ...]
    # Its `Evaluator`, as "module:attribute". Only a worker imports it.
    implementation: str
    # The fields of `evaluate.NAME`. None for a kind that has its own place in the spec.
    options: type[SpecSection] | None = SpecSection

    config_type: ClassVar[type] = OptionSettings
    # Whether a run measures one model, or the domains of a dataset.
    scope: ClassVar[Literal["model", "dataset"]] = "model"
    # The field of a run, in the API, that shows its settings.
    view_field: ClassVar[str] = "evaluate"
    # Whether each of `steps` is given the outcomes of the one before.
    steps_build_on_each_other: ClassVar[bool] = True

    @property
    def reserved_names(self) -> list[str]:
        """The names that no other kind may use."""
        return [metric.name for metric in self.metrics]

    def read_shorthand(self, given: object) -> object:
        """Return the options that a plain value of `evaluate.NAME` stands for, or False."""
        return {} if given is None or as_flag(given) else False

    def axes(self, spec: "Spec", epsilons: Epsilons, trained_at: Epsilons) -> list[Sequence[Any]]:
        """Return the ε, smoothings and σ whose product is its runs for one algorithm.

        `trained_at` is `epsilons`, or `[None]` if the algorithm's model does not depend on ε.
        """
        return [trained_at if self.name in spec.evaluate.kinds else [], [None], [None]]

    def config(self, spec: "Spec", epsilon: float, smoothing: Any, sigma: Any) -> Any:
        """Return the settings of one run. Raises `InputError` if the spec's fields do not fit."""
        return OptionSettings(self.name, spec.evaluate.kinds[self.name].model_dump(mode="json"))

    def sample_sizes(self, spec: "Spec") -> Fields:
        return {n: getattr(spec.evaluate, n) for n in ("max_examples", "max_source_examples")}

    def own_sample_sizes(self, spec: "Spec") -> Fields:
        """Return `sample_sizes` for a kind whose options have a `max_examples` of their own."""
        own = vars(spec.evaluate.kinds[self.name])["max_examples"]
        return {"max_examples": own} if own else EvaluationKind.sample_sizes(self, spec)

    def steps(self, config: Any) -> Iterator[Any]:
        """Yield the run's evaluations in order. Each is stored, and reused on its own."""
        yield config

    def cost(self, run: RunSettings) -> float:
        """Guess the forward passes for one image. Only progress and forecasts depend on it."""
        return 2

    def stored_bytes(self, run: RunSettings, images: int) -> int:
        """Guess the size of the run's outcomes in one environment."""
        return _OUTCOME_BYTES * images * sum(1 for _ in self.steps(run.measure))

    def expected_rows(self, config: Any) -> list[RowKey]:
        """Return the rows that the run gives in each environment."""
        return [RowKey(metric.name) for metric in self.metrics]

    def row_identity(self, step: Any, metric: str) -> Fields:
        """Return the settings that bear on a metric. Rows that differ in one are not averaged."""
        return dict(step.identifying())

    def line_settings(self, config: Any, key: RowKey) -> Fields:
        """Return the settings, beyond `key`, that a table gives for a line."""
        return dict(config.options)

    def label(self, config: Any) -> str:
        """Describe the run in a few words."""
        return ", ".join([self.name, *(f"{key} {value}" for key, value in config.options.items())])

    def heading(self, row: Mapping[str, Any]) -> str:
        """Return the title of the terminal's table for the run that this row ends."""
        titles = "; ".join(metric.title for metric in self.metrics)
        return f"{titles}\n{self.label(OptionSettings(self.name, row['details']['options']))}"

    def view(self, run: RunSettings) -> Fields:
        """Return the run's settings as the API shows them."""
        sizes = {"max_examples": run.max_examples, "max_source_examples": run.max_source_examples}
        return {"attacks": [], "epsilons": [], **sizes, **vars(run.measure)}

    def from_view(self, run: Mapping[str, Any]) -> Any:
        """Return the settings of a run that the API has shown."""
        return OptionSettings(self.name, run["evaluate"]["options"])
