"""The shape of every list."""

from collections.abc import Sequence
from typing import Annotated, Generic, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, Field

from shiftproof.core.errors import InputError
from shiftproof.spec.field_types import Section, whole

Item = TypeVar("Item")

DEFAULT_LIMIT = 100
MAX_LIMIT = 1000


def _position(cursor: str) -> int:
    if not (cursor.isascii() and cursor.isdecimal() and len(cursor) < 19):
        raise InputError("this is no cursor. Pass the `next` of the page before.")
    return int(cursor)


Limit = Annotated[int, whole(1, MAX_LIMIT)]
Cursor = Annotated[int, BeforeValidator(_position, json_schema_input_type=str)]


class Paging(Section):
    limit: Limit = DEFAULT_LIMIT
    cursor: Cursor | None = Field(None, description="The `next` of the page before")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None

    @classmethod
    def of(cls, items: Sequence[Item], position: int | None) -> Self:
        return cls(items=list(items), next=None if position is None else str(position))

    @classmethod
    def cut_from(cls, items: Sequence[Item], paging: Paging) -> Self:
        start = paging.cursor or 0
        end = start + paging.limit
        return cls.of(items[start:end], end if end < len(items) else None)
