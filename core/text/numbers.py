"""Numbers as people type them: 0.1, "1e-3", "4/255", "100_000"."""

import math
import re
from decimal import ROUND_HALF_UP, Decimal
from typing import SupportsFloat

from shiftproof.core.errors import InputError
from shiftproof.core.text.names import quoted


def real(value: object) -> float:
    try:
        if isinstance(value, str):
            numerator, slash, denominator = value.partition("/")
            number = float(numerator) / (float(denominator) if slash else 1.0)
        elif isinstance(value, SupportsFloat) and not isinstance(value, bool):
            number = float(value)
        else:
            number = math.nan
    except (ValueError, ArithmeticError):
        number = math.nan
    if isinstance(value, str) and re.fullmatch(r"\d+,\d+", typed := value.strip()):
        raise InputError(
            f"{quoted(value)} could be one number or two. Write {typed.replace(',', '.')}, or "
            f"for a list {typed.replace(',', ', ')}. A large number takes no comma."
        )
    if not math.isfinite(number):
        raise InputError(
            f"{quoted(value)} is not a number. Write one such as 0.25, 1e-3 or '4/255'."
        )
    return number + 0.0  # minus zero would hash as another setting


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def percent(share: float, digits: int = 1, sign: str = "") -> str:
    """Format a share in percent. A half goes up, however the share was summed: 31/80 is 38.8."""
    exact = Decimal(f"{100 * share:.9f}").quantize(Decimal(10) ** -digits, ROUND_HALF_UP)
    return f"{exact:{sign}zf}"


def as_typed(number: float) -> str:
    """Format a number as people type it, such as 0.1 or 4/255. `real` reads it back exactly."""
    short = (f"{number:g}", f"{number * 255:g}/255")
    return min((text for text in short if real(text) == number), key=len, default=repr(number))


def real_between(value: object, low: float, high: float) -> float:
    number = real(value)
    if not low <= number <= high:
        raise InputError(f"{quoted(value)} is out of range. Use a number from {low:g} to {high:g}.")
    return number


def whole_between(value: object, low: int, high: int) -> int:
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}\.000", value.strip()):
        raise InputError(f"{quoted(value)} could mean thousands. Write it without the point.")
    try:
        number = real(value)
    except InputError:
        number = math.nan
    if not (number.is_integer() and low <= number <= high):
        raise InputError(f"{quoted(value)} is not a whole number from {low:,} to {high:,}.")
    return int(number)


def seed(value: object) -> int:
    return whole_between(value, 0, 2**32 - 1)


def as_radius(value: float, norm: str) -> str:
    """Format a measured distance. A small one in ℓ∞ is given in steps of an 8-bit image."""
    return f"{255 * value:.3g}/255" if norm == "linf" and 0 < value < 0.1 else f"{value:.3g}"


def duration(seconds: float, parts: int = 2) -> str:
    """Format a time in its largest units, as in 3 h 20 min."""
    left = max(1, round(seconds))
    words: list[str] = []
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count or words:
            words.append(f"{count} {unit}" if count else "")
    return " ".join(words[:parts]).strip()
