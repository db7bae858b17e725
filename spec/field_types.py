"""Building blocks for models of what users send."""

import unicodedata
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    TypeAdapter,
    WithJsonSchema,
    model_validator,
)

from shiftproof.core.catalogue.registry import Registry
from shiftproof.core.errors import InputError, about
from shiftproof.core.text import numbers
from shiftproof.core.text.names import match, quoted, unknown

Item = TypeVar("Item")

MAX_VALUES = 50_000


class Section(BaseModel):
    """A pydantic model that refuses an unknown field, and offers the nearest one."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def field_names(cls) -> list[str]:
        return list(cls.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, given: object) -> object:
        if given is None:  # a YAML heading with nothing under it
            return {}
        names = cls.field_names()
        if not isinstance(given, dict | cls):
            raise InputError(
                f"expected an object with the fields {', '.join(names)}, not {quoted(given)}.",
                choices=names,
            )
        for name in given if isinstance(given, dict) else ():
            if name not in names:
                with about(quoted(name)[1:-1]):
                    raise unknown("field", name, names)
        return given


class SpecSection(Section):
    """A section whose fields' names match whatever their case and separators."""

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, given: object) -> object:
        return cls.respelled(given)

    @classmethod
    def respelled(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        names = cls.field_names()
        fields = {name: value for name, value in given.items() if name in names}
        for spelling in (name for name in given if name not in names):
            with about(quoted(spelling)[1:-1]):
                if (name := match("field", spelling, names)) in fields:
                    raise InputError(f"this is another spelling of {name}. Give it once, as that.")
            fields[name] = given[spelling]
        return fields


def as_name(value: object) -> str:
    """Return a name as text. A number stands for its digits, since some domains are named so."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else quoted(value)


def as_flag(value: object) -> bool:
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValueError:
        raise InputError(f"expected true, false or its options, not {quoted(value)}.") from None


def choice(kind: str, choices: Sequence[str] | Registry[Any]) -> BeforeValidator:
    """Validate a name against `choices`. A registry is asked at each use, as it may grow."""

    def chosen(value: object) -> str:
        if isinstance(choices, Registry):
            return str(choices[as_name(value)].name)
        return match(kind, as_name(value), choices)

    names = choices.built_in if isinstance(choices, Registry) else list(choices)
    schema = Annotated[str, Field(examples=names[:1], description=f"One of: {', '.join(names)}")]
    return BeforeValidator(chosen, json_schema_input_type=schema)


def whole(low: int, high: int) -> BeforeValidator:
    schema = Annotated[int, Field(ge=low, le=high)]
    return BeforeValidator(
        lambda value: numbers.whole_between(value, low, high), json_schema_input_type=schema
    )


def parsed(check: Callable[[object], float]) -> BeforeValidator:
    return BeforeValidator(check, json_schema_input_type=float | str)


def _plain_text(text: str) -> str:
    # Postgres cannot store NUL, UTF-8 cannot carry half a pair, and a terminal obeys the rest.
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise InputError(f"{quoted(text)} holds a control character. Use one line of plain text.")
    return text


def as_list(value: object) -> list[Any]:
    values = value if isinstance(value, list) else [value]
    if len(values) > MAX_VALUES:
        raise InputError(f"{len(values):,} values are too many. Give at most {MAX_VALUES:,}.")
    return values


def _distinct(values: list[Item]) -> list[Item]:
    if not values:
        raise InputError("the list is empty. Give one value or more, or leave the field out.")
    return list(dict.fromkeys(values))


Text = Annotated[str, Field(max_length=200), AfterValidator(_plain_text)]
MaxExamples = Annotated[int, whole(1, 10_000_000)]
Real = Annotated[float, parsed(numbers.real)]
Name = Annotated[str, BeforeValidator(as_name), WithJsonSchema({"type": ["string", "integer"]})]
# Stopping at the first fault matters: each wrong name is compared with every right one.
Listed = Annotated[list[Item], Field(fail_fast=True), BeforeValidator(as_list)]


class _OneOrMore:
    """Documents that a lone value may stand for its list."""

    @staticmethod
    def __get_pydantic_json_schema__(schema: Any, handler: Any) -> dict[str, Any]:
        listed = handler(schema)
        return {"anyOf": [listed.get("items", {}), listed]}


# One axis of a grid: a list in the model, and a lone value outside it where there is only one.
Axis = Annotated[
    list[Item],
    Field(fail_fast=True),
    BeforeValidator(as_list),
    AfterValidator(_distinct),
    PlainSerializer(lambda values: values[0] if len(values) == 1 else values),
    _OneOrMore,
]
