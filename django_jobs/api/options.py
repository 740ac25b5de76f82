"""A job's options: their defaults, and what makes them valid."""

import random
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypedDict

from django_jobs.api.limits import Limit
from django_jobs.api.templates import template_fields
from django_jobs.exceptions import Fail, PayloadError, Retry
from django_jobs.serialization import codec
from django_jobs.utils.durations import seconds
from django_jobs.utils.text import did_you_mean

Duration = float | timedelta


class GivenOptions(TypedDict, total=False):
    name: str
    aliases: Sequence[str]
    queue_name: str
    priority: int
    max_attempts: int
    backoff: Duration | Sequence[Duration]
    give_up_on: type[BaseException] | Sequence[type[BaseException]]
    retry_on: type[BaseException] | Sequence[type[BaseException]] | None
    timeout: Duration | None
    expires: Duration | None
    on_failure: Callable[..., Any] | str | None
    on_end: Callable[..., Any] | str | None
    atomic: bool
    key: str
    unique: bool
    debounce: Duration
    ordered: bool
    once_per: Duration
    limit: Limit
    fair_by: str
    external: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    name: str = ""
    aliases: tuple[str, ...] = ()
    queue_name: str = "default"
    priority: int = 0
    max_attempts: int = 5
    backoff: tuple[float, ...] = ()
    give_up_on: tuple[type[BaseException], ...] = ()
    retry_on: tuple[type[BaseException], ...] | None = None
    timeout: float | None = 600
    expires: float | None = None
    on_failure: str | None = None
    on_end: str | None = None
    atomic: bool = False
    key: str | None = None
    unique: bool = False
    debounce: float | None = None
    ordered: bool = False
    once_per: float | None = None
    limit: Limit | None = None
    fair_by: str | None = None
    external: bool = False

    @property
    def merges(self) -> bool:
        return self.unique or self.debounce is not None

    @property
    def keyed(self) -> bool:
        return self.merges or self.ordered or self.once_per is not None

    def retries(self, error: BaseException) -> bool:
        """Whether a job that raised this gets another attempt, if it has one left."""
        if isinstance(error, Retry):
            return True
        if isinstance(error, (Fail, *self.give_up_on)):
            return False
        # A TaskGroup wraps what its tasks raise.
        if isinstance(error, BaseExceptionGroup) and error.split(Fail)[1] is None:
            return False
        return self.retry_on is None or isinstance(error, self.retry_on)

    def delay_after(self, attempt: int) -> float:
        """Seconds between this failed attempt and the next one."""
        attempt = max(attempt, 1)
        if self.backoff:
            return self.backoff[min(attempt, len(self.backoff)) - 1]
        usual = min(10 * 4.0 ** min(attempt - 1, 10), 3600)
        return min(usual * random.uniform(0.85, 1.15), 3600)


# The options that make sense for every job of a project at once.
SHAREABLE = (
    *("queue_name", "priority", "max_attempts", "backoff", "give_up_on", "retry_on"),
    *("timeout", "expires", "on_failure", "on_end", "atomic"),
)


def clean(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options in their stored form. Raises TypeError or ValueError at the first bad one."""
    for name in given:
        if name not in _CLEANERS:
            raise TypeError(f"There is no option {name!r}.{did_you_mean(name, _CLEANERS)}")
    cleaned = {name: _CLEANERS[name](value, name) for name, value in given.items()}
    _refuse_contradictions(Options(**cleaned))
    if cleaned.get("debounce") and cleaned.get("unique") is False:
        raise ValueError("debounce implies unique, so remove unique=False.")
    return cleaned


def clean_queue_name(value: object, what: str = "queue_name") -> str:
    # Lower case, because MySQL would take "Mail" and "mail" for one queue and PostgreSQL for two.
    name = value.strip().lower() if isinstance(value, str) else ""
    if not re.fullmatch(r"[a-z0-9_.:-]{1,64}", name):
        raise ValueError(f"{what} must be 1 to 64 letters, digits or any of _.:-, not {value!r}.")
    return name


def clean_meta(value: object, limit: int) -> dict[str, Any]:
    """A copy as it will be stored, with placeholders for records."""
    if not isinstance(value, Mapping):
        raise TypeError(f"meta must be a dict, not {type(value).__name__}.")
    try:
        return dict(codec.loads(codec.dumps(dict(value), limit), codec.unloaded))
    except PayloadError as error:
        raise PayloadError(f"The job's meta cannot be stored: {error}.") from None


def _refuse_contradictions(options: Options) -> None:
    modes = [options.merges, options.ordered, options.once_per is not None]
    if sum(modes) > 1:
        raise ValueError(
            "Choose one of unique (or debounce), ordered and once_per: the first merges waiting "
            "jobs, the second keeps them all, and the third drops them."
        )
    if options.key is not None and not options.keyed:
        raise ValueError("key does nothing alone. Add unique, debounce, ordered or once_per.")


def _job_name(value: object, what: str) -> str:
    name = value.strip() if isinstance(value, str) else ""
    if not 0 < len(name) <= 255 or not name.isprintable():
        raise ValueError(f"{what} must be 1 to 255 printable characters, not {value!r}.")
    return name


def _whole_number(low: int, high: int) -> Callable[[object, str], int]:
    def cleaner(value: object, what: str) -> int:
        if isinstance(value, bool) or not isinstance(value, int) or not low <= value <= high:
            raise ValueError(f"{what} must be a whole number from {low} to {high}, not {value!r}.")
        return int(value)

    return cleaner


def _flag(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{what} must be True or False, not {value!r}.")
    return value


def _several(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set) else [value]


def _period(value: object, what: str) -> float | None:
    return None if value is None else seconds(value, what, positive=True)


def _backoff(value: object, what: str) -> tuple[float, ...]:
    if not (delays := _several(value)):
        raise ValueError(f"{what} needs at least one duration.")
    return tuple(seconds(delay, what) for delay in delays)


def _exception_classes(value: object, what: str) -> tuple[type[BaseException], ...]:
    for kind in _several(value):
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise TypeError(f"{what} takes exception classes, not {kind!r}.")
    return tuple(_several(value))


def _other_job(value: Any, what: str) -> str | None:
    if value is None or isinstance(value, str):
        return value and _job_name(value, what)
    if not hasattr(value, "prepare"):
        raise TypeError(f"{what} must be a job or its name, not {value!r}. Decorate it with @job.")
    return str(value.name)


def _template(value: Any, what: str) -> str | None:
    if value is not None:
        template_fields(value)
    return value and str(value)


def _limit(value: object, what: str) -> Limit | None:
    if value is not None and not isinstance(value, Limit):
        raise TypeError(f'{what} must be a Limit, like Limit("crm", concurrency=2), not {value!r}.')
    return value


clean_priority = _whole_number(-100, 100)

_CLEANERS: dict[str, Callable[[Any, str], Any]] = {
    "name": _job_name,
    "aliases": lambda value, what: tuple(_job_name(name, what) for name in _several(value)),
    "queue_name": clean_queue_name,
    "priority": clean_priority,
    "max_attempts": _whole_number(1, 1_000_000),
    "backoff": _backoff,
    "give_up_on": _exception_classes,
    "retry_on": lambda value, what: None if value is None else _exception_classes(value, what),
    "timeout": _period,
    "expires": _period,
    "on_failure": _other_job,
    "on_end": _other_job,
    "atomic": _flag,
    "key": _template,
    "unique": _flag,
    "debounce": _period,
    "ordered": _flag,
    "once_per": _period,
    "limit": _limit,
    "fair_by": _template,
    "external": _flag,
}
