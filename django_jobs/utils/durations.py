"""Durations as users give them and as we show them."""

from datetime import timedelta
from decimal import Decimal

# Keeps every moment that we compute within what Python and the databases can hold.
LONGEST = timedelta(days=365 * 100).total_seconds()

UNITS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
}


def seconds(value: object, what: str, *, positive: bool = False) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise TypeError(f"{what} must be a number of seconds or a timedelta, not {value!r}.")
    amount = float(value)
    if not 0 <= amount <= LONGEST or (positive and not amount):
        least = "more than 0" if positive else "at least 0"
        raise ValueError(f"{what} must be {least} seconds and at most 100 years, not {value!r}.")
    return amount


def spell(amount: float) -> str:
    """A number of seconds in its handiest unit, such as "12 ms" or "3.5 min"."""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1), ("ms", 0.001)):
        if amount >= size or unit == "ms":
            count = amount / size
            return f"{round(count, 1 if count < 10 else 0):g} {unit}"
    raise AssertionError(amount)
