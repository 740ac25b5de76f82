"""`Limit`, as users declare it. `concurrency/` enforces it."""

import re
from datetime import timedelta
from typing import Any

from django_jobs.api.templates import pattern, template_fields
from django_jobs.signals import hold_requested
from django_jobs.utils.durations import UNITS, seconds
from django_jobs.utils.text import did_you_mean

_RATE = re.compile(r"(\d+|\d{1,3}(?:[,_]\d{3})+)\s*(?:/|per\s)\s*(\d*)\s*([a-z]+)")


class Limit:
    """Caps how many jobs run at once or start in a period, and stops them while they all fail."""

    def __init__(
        self,
        name: str,
        *,
        concurrency: int | None = None,
        rate: str | None = None,
        breaker: int | None = None,
    ) -> None:
        self.name = name
        self.fields = template_fields(name)
        self.pattern = pattern(name)
        self.concurrency, self.rate, self.breaker = concurrency, rate, breaker
        if concurrency is None and rate is None and breaker is None:
            raise ValueError(f"Limit({name!r}) needs concurrency=, rate= or breaker=.")
        for what, count in (("concurrency", concurrency), ("breaker", breaker)):
            if count is not None and (type(count) is not int or count < 1):
                raise ValueError(
                    f"Limit({name!r}): {what} must be a whole number from 1, not {count!r}."
                )
        self.starts, self.period = (0, 0) if rate is None else self._read(rate)

    def __repr__(self) -> str:
        given = {"concurrency": self.concurrency, "rate": self.rate, "breaker": self.breaker}
        numbers = ", ".join(f"{what}={value!r}" for what, value in given.items() if value)
        return f"Limit({self.name!r}, {numbers})"

    def hold(self, duration: float | timedelta, /, **fields: Any) -> None:
        """Start nothing under this limit for so long. `fields` fill the limit's name."""
        amount = seconds(duration, "The duration of hold()")
        for field in sorted(fields.keys() - self.fields):
            near = did_you_mean(field, self.fields)
            raise TypeError(f"The name of Limit({self.name!r}) has no field {field!r}.{near}")
        for field in sorted(self.fields - fields.keys()):
            raise TypeError(f"hold() needs {field}= to fill the name of Limit({self.name!r}).")
        hold_requested.send(Limit, limit=self, seconds=amount, fields=fields)

    def _read(self, rate: str) -> tuple[int, int]:
        match = _RATE.fullmatch(str(rate).strip().lower())
        if match and match[3] in UNITS:
            starts, period = int(match[1].replace(",", "")), int(match[2] or 1) * UNITS[match[3]]
            if starts and 0 < period <= 366 * 86400:
                return starts, period
        raise ValueError(
            f'Limit({self.name!r}): write the rate like "10/s", "100/m", "5/15m", "1000/h" '
            f'or "50/d", not {rate!r}.'
        )
