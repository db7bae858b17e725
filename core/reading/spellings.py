"""Which spellings of a class or a domain are the same name."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import lru_cache

from shiftproof.core.catalogue.names import storable

# A hyphen at either end is a sign: the grades A and A- are two classes, as are 1 and -1.
_SEPARATORS = re.compile(r"[\s_]+|(?<=\w)-(?=\w)")
# A spreadsheet or a data frame may write 1 as 1.0, 1,00 or 01. In 1,000 the mark is ambiguous.
_WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,18})(?:[.,]00?)?")


def tidy(name: str) -> str:
    """A name as it is shown and stored. macOS writes an accent apart from its letter."""
    return unicodedata.normalize("NFC", storable(name)).strip()


@lru_cache(4096)  # a manifest repeats a few names on every line
def key(name: str) -> str:
    """Equal for spellings of one name."""
    name = tidy(name)
    if number := _WHOLE_NUMBER.fullmatch(name):
        return str(int(number[1]))
    return _SEPARATORS.sub(" ", name.casefold())


def canonical(uses: Mapping[str, int]) -> dict[str, str]:
    """Each key's commonest spelling, in an order that no spelling affects."""
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name, count in uses.items():
        spellings[key(name)][tidy(name)] += count
    numbers = all(map(_WHOLE_NUMBER.fullmatch, spellings))
    keys = sorted(spellings, key=int) if numbers else sorted(spellings)
    return {each: max((n, name) for name, n in spellings[each].items())[1] for each in keys}
