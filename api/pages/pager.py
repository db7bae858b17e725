"""Numbered pages of a list whose length is known."""

from collections.abc import Sequence
from math import ceil
from typing import Annotated, TypeVar
from urllib.parse import urlencode

from fastapi import Request

from shiftproof.spec.field_types import whole

Item = TypeVar("Item")
PageNumber = Annotated[int, whole(1, 1_000_000)]


class Pager:
    def __init__(self, request: Request, asked: int, total: int, size: int, anchor: str) -> None:
        self.size = size
        self.last = max(1, ceil(total / size))
        # A list can shrink while it is being read.
        self.number = min(asked, self.last)
        self.skip = (self.number - 1) * size
        self._kept = [pair for pair in request.query_params.multi_items() if pair[0] != "page"]
        self._anchor = anchor

    def cut(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.skip : self.skip + self.size]

    def link(self, number: int) -> str:
        return f"?{urlencode([*self._kept, ('page', number)])}#{self._anchor}"
