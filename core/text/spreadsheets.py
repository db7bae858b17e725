"""Keep text from being computed by a spreadsheet."""

import re

# Spelled out, since Postgres uses this pattern too and has other blanks than Python.
_BLANKS = "\t-\r\x1c-\x20\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
# Some spreadsheets skip leading blanks, and some take the full-width signs too.
COMPUTED = re.compile(f"['\t\r\n]|[{_BLANKS}]*[-=+@\uff1d\uff0b\uff0d\uff20]")


def inert(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would compute, or that has one."""
    return f"'{value}" if isinstance(value, str) and COMPUTED.match(value) else value
