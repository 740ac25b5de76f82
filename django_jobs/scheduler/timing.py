"""When a schedule is due. Moments are in UTC, because two repeated local times compare equal."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from croniter import CroniterBadDateError, CroniterError, croniter

from django_jobs.utils.durations import seconds, spell
from django_jobs.utils.text import did_you_mean

INSTANT = timedelta(microseconds=1)
_ORIGIN = datetime(2024, 1, 1, tzinfo=UTC)
_ALIASES = {
    "@hourly": "0 * * * *",
    **dict.fromkeys(["@daily", "@midnight"], "0 0 * * *"),
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(["@yearly", "@annually"], "0 0 1 1 *"),
}
_MONTHS = "- january february march april may june july august september october november december"
_WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"
_FIELDS = (
    *(("minute", 60, ""), ("hour", 24, ""), ("day", 31, "")),
    *(("month", 12, _MONTHS), ("weekday", 7, _WEEKDAYS)),
)


class Timing:
    # For people to read.
    text: str
    # The same for two timings that are only spelt differently.
    rule: str

    def after(self, moment: datetime) -> datetime:
        raise NotImplementedError

    def latest(self, first: datetime, now: datetime) -> datetime:
        """The last due time from `first` to `now`, found without visiting those in between."""
        while (following := self.after(first)) <= now:
            middle = following + (now - following) / 2
            if (beyond := self.after(middle)) <= now:
                first = beyond
            else:
                first, now = following, middle
        return first


class Every(Timing):
    """Counted from one Monday's midnight, so that schedulers agree and restarts shift nothing."""

    def __init__(self, period: object, zone: tzinfo = UTC) -> None:
        self.origin = _ORIGIN.replace(tzinfo=zone).astimezone(UTC)
        self.period = timedelta(seconds=seconds(period, "every"))
        if self.period < timedelta(seconds=1):
            raise ValueError(f"every must be at least one second, not {period!r}.")
        amount = self.period.total_seconds()
        self.text, self.rule = f"every {spell(amount)}", f"every {amount} {self.after(_ORIGIN)}"

    def after(self, moment: datetime) -> datetime:
        return moment + self.period - (moment - self.origin) % self.period


class Cron(Timing):
    """croniter finds wall-clock times. Clock changes are settled here, as Debian's cron does."""

    def __init__(self, expression: object, zone: ZoneInfo, text: str = "") -> None:
        if not isinstance(expression, str):
            raise TypeError(f'cron must be text, like "0 8 * * mon", not {expression!r}.')
        tidy = " ".join(re.sub(r"\s*([,/-])\s*", r"\1", expression.lower()).split())
        try:
            fields = _fields(tidy)
            self.expression, self.zone = " ".join(fields), zone
            self.is_fixed = not any(field.startswith("*") for field in fields[:2])
            self.after(datetime.now(UTC))
        except CroniterBadDateError:
            raise ValueError(f"cron={expression!r} names a time that never comes.") from None
        except CroniterError as error:
            raise ValueError(f"cron={expression!r} is not valid: {error}") from None
        self.text, self.rule = f"{text or tidy} {zone.key}", f"{self.expression} {zone.key}"

    def after(self, moment: datetime) -> datetime:
        wall = moment.astimezone(self.zone).replace(tzinfo=None, fold=0)
        first, second = self._readings(wall)
        # In an hour that repeats, wall times that are past will come once more.
        walls = croniter(self.expression, wall - (second - first), implement_cron_bug=True)
        found: list[datetime] = []
        while True:
            wall = walls.get_next(datetime)
            moments = list(self._moments(wall))
            found += [due for due in moments if due > moment]
            if moments and moments[0] > moment:
                return min(found)
            if wall.year > moment.year + 50:
                raise CroniterBadDateError

    def _moments(self, wall: datetime) -> Iterator[datetime]:
        first, second = self._readings(wall)
        if first <= second:
            yield from [first] if self.is_fixed else [first, second]
        elif self.is_fixed:
            # The clocks jump over this time, so it is due when they land.
            while first > second:
                wall += timedelta(minutes=1)
                first, second = self._readings(wall)
            yield first

    def _readings(self, wall: datetime) -> list[datetime]:
        """Equal as a rule, in order if the wall time repeats, and reversed if it is skipped."""
        return [wall.replace(tzinfo=self.zone, fold=fold).astimezone(UTC) for fold in (0, 1)]


def daily_at(value: object, zone: ZoneInfo) -> Cron:
    text = value.isoformat() if isinstance(value, time) else value
    pattern = r"(\d\d?)[:.](\d\d)(?::00)?\s*([ap]m)?|(\d\d?)()\s*([ap]m)"
    if isinstance(text, str) and (match := re.fullmatch(pattern, text.strip().lower())):
        hours, minutes, half = match.group(1, 2, 3) if match[1] else match.group(4, 5, 6)
        hour, minute = int(hours), int(minutes or 0)
        if minute < 60 and (1 <= hour <= 12 if half else hour < 24):
            hour = hour % 12 + 12 * (half == "pm") if half else hour
            return Cron(f"{minute} {hour} * * *", zone, f"daily at {hour:02}:{minute:02}")
    raise ValueError(f'daily_at must be a time in whole minutes, like "02:30", not {value!r}.')


def zone_of(value: object) -> ZoneInfo:
    name = str(value).strip().replace(" ", "_")
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        known = {key.lower(): key for key in available_timezones()}
    if name.lower() not in known:
        raise ValueError(f"There is no time zone {value!r}.{did_you_mean(name, known.values())}")
    return ZoneInfo(known[name.lower()])


def _fields(expression: str) -> list[str]:
    fields = _ALIASES.get(expression, expression).replace("?", "*").split()
    if len(fields) != len(_FIELDS):
        # Libraries disagree on whether a sixth field, for seconds, comes first or last.
        raise CroniterError(
            "it needs five fields: minute, hour, day, month and weekday. For seconds, use every=."
        )
    fields = [_field(field, *rules) for field, rules in zip(fields, _FIELDS, strict=True)]
    if fields[2] != "*" and re.search("[#l]", fields[4]):
        # croniter would want both to match, where for other weekdays either is enough.
        raise CroniterError("with a weekday like fri#2, the day must be *. Use two schedules.")
    return fields


def _field(field: str, unit: str, size: int, names: str) -> str:
    def number(word: re.Match[str]) -> str:
        if word[0] in ("r", "h"):
            raise CroniterError(f"schedulers could not agree on a random {unit}.")
        found = [n for n, name in enumerate(names.split()) if name.startswith(word[0])]
        return str(found[0]) if found and len(word[0]) > 2 else word[0]

    def single(span: re.Match[str]) -> str:
        low, high = int(span[1]), int(span[2])
        # croniter takes a range of one value for all values.
        return str(low) if low == high or (unit, low, high) == ("weekday", 7, 0) else span[0]

    if any(int(step) > size for step in re.findall(r"/(\d+)", field)):
        raise CroniterError(f"the {unit}'s step cannot be above {size}. Use every= for that.")
    field = re.sub(r"\b0+(?=\d)", "", re.sub(r"[a-z]+", number, field))
    if unit == "weekday":
        # An open range runs to Sunday, where croniter would end it on Saturday.
        field = re.sub(r"(?<![^,])(\d)/", r"\1-7/", field)
    return re.sub(r"(\d+)-(\d+)(/\d+)?", single, field)
