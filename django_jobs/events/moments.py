"""When the timer of an `At` is due, for the date that a record holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone

from django_jobs.events.declarations import At
from django_jobs.scheduler.timing import moment_at, time_of_day
from django_jobs.utils.durations import seconds
from django_jobs.utils.text import digest

# A moment outside these years is long past, or never comes.
EARLIEST, LATEST = datetime(1971, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, kw_only=True)
class TimerRule:
    """An `At`, checked and tied to a model's column."""

    at: At
    attname: str
    # Negative for `before=`.
    offset: timedelta
    # None if the column's own time counts.
    time: time | None
    # Stored with each timer. It changes with whatever changes the timers' moments or their job.
    key: str
    # The keys that it had under its job's aliases.
    former_keys: tuple[str, ...]

    def moment(self, value: object) -> datetime | None:
        """In UTC. None if the value is no date, or its moment never comes."""
        if not isinstance(value, date):
            return None
        try:
            moment = self._shifted(value)
        except OverflowError:
            moment = EARLIEST if value.year < EARLIEST.year else LATEST
        return max(moment, EARLIEST) if moment < LATEST else None

    def is_too_late(self, value: date, now: datetime) -> bool:
        """Whether it is a reminder of a date that has passed. A day has passed once it is over."""
        if self.at.before is None:
            return False
        if not isinstance(value, datetime):
            return value < _local_day(now)
        return value.year < EARLIEST.year or (value.year < LATEST.year and _in_utc(value) <= now)

    def _shifted(self, value: date) -> datetime:
        if self.time is None:
            assert isinstance(value, datetime)
            return _in_utc(value) + self.offset
        # Whole days count on the calendar, so that 09:00 stays 09:00 across a clock change.
        days = timedelta(days=int(self.offset / timedelta(days=1)))
        wall = datetime.combine(_local_day(value) + days, self.time)
        return moment_at(wall, timezone.get_default_timezone()) + (self.offset - days)


def rule_of(at: At, field: Any, label: str, job_names: Sequence[str]) -> TimerRule:
    """The job's name comes before its aliases. A mistake raises TypeError or ValueError."""
    kind = (field.output_field if field.generated else field).get_internal_type()
    if kind not in ("DateField", "DateTimeField"):
        raise TypeError(f'"{field.name}" is a {kind}, and At needs a DateField or DateTimeField.')
    if at.before is not None and at.after is not None:
        raise TypeError("At takes before= or after=, not both.")
    if at.before is not None:
        offset = -timedelta(seconds=seconds(at.before, "before"))
    else:
        offset = timedelta(seconds=seconds(0 if at.after is None else at.after, "after"))
    midnight = time() if kind == "DateField" else None
    at_time = midnight if at.time is None else time_of_day(at.time, "time")
    zone = None if at_time is None and settings.USE_TZ else settings.TIME_ZONE
    keys = tuple(
        digest(f"{label} {field.attname} {name} {offset} {at_time} {zone}")[:16]
        for name in job_names
    )
    return TimerRule(
        at=at, attname=field.attname, offset=offset, time=at_time, key=keys[0], former_keys=keys[1:]
    )


def is_same_date(old: object, new: object) -> bool:
    """Django's forms drop a date's microseconds when they save it untouched."""
    return isinstance(old, datetime) and new == old.replace(microsecond=0)


def stamp(value: object) -> str:
    """The date as a timer remembers it: in whole seconds, and the same in every time zone."""
    if isinstance(value, datetime):
        if value.tzinfo and 1 < value.year < LATEST.year:
            value = value.astimezone(UTC)
        return value.isoformat(timespec="seconds")
    return value.isoformat() if isinstance(value, date) else ""


def _local_day(value: date) -> date:
    if isinstance(value, datetime):
        return _in_utc(value).astimezone(timezone.get_default_timezone()).date()
    return value


def _in_utc(value: datetime) -> datetime:
    """Without USE_TZ a column holds wall times, of which the clocks may skip or repeat some."""
    if timezone.is_aware(value):
        return value.astimezone(UTC)
    return moment_at(value, timezone.get_default_timezone())
