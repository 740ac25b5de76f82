"""When a schedule is due. Moments are in UTC, because two repeated local times compare equal."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from croniter import CroniterBadDateError, croniter
from django.conf import settings

from django_jobs.utils.durations import UNITS, seconds, spell
from django_jobs.utils.text import did_you_mean, one_line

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
WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_UNITS = UNITS | dict.fromkeys(["w", "week", "weeks"], 7 * 86400)
_FIELDS = (
    *(("minute", 60, ""), ("hour", 24, ""), ("day", 31, "")),
    *(("month", 12, _MONTHS), ("weekday", 7, " ".join(WEEKDAYS))),
)


class CronError(ValueError):
    """`reason` is for whoever typed the expression, and `hint` for a programmer."""

    def __init__(self, expression: object, reason: str, hint: str = "") -> None:
        super().__init__(f"cron={expression!r} is not valid: {reason}. {hint}".strip())
        self.reason = reason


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


class Unreadable(Timing):
    """The times of a stored schedule that were edited by hand, or whose zone this machine lacks."""

    def __init__(self, reason: str) -> None:
        self.text, self.rule = one_line(f"Its times cannot be read: {reason}", 1000), "unreadable"

    def after(self, moment: datetime) -> datetime:
        """When to try reading them again."""
        return moment + timedelta(minutes=10)

    def latest(self, first: datetime, now: datetime) -> datetime:
        return self.after(now)


class Cron(Timing):
    """croniter finds wall-clock times. Clock changes are settled here, as Debian's cron does."""

    def __init__(self, expression: object, zone: ZoneInfo, text: str = "") -> None:
        if not isinstance(expression, str):
            raise TypeError(f'cron must be text, like "0 8 * * mon", not {expression!r}.')
        self.typed = " ".join(re.sub(r"\s*([,/-])\s*", r"\1", expression.lower()).split())
        fields = _fields(self.typed)
        self.expression, self.zone = " ".join(fields), zone
        self.is_fixed = not any(field.startswith("*") for field in fields[:2])
        # Many stored schedules share a timing, fall due together and so ask the same question.
        self._after = lru_cache(16)(self._search)
        try:
            self.after(datetime.now(UTC))
        except CroniterBadDateError:
            raise CronError(expression, "that time never comes") from None
        self.text, self.rule = f"{text or self.typed} {zone.key}", f"{self.expression} {zone.key}"

    def after(self, moment: datetime) -> datetime:
        return self._after(moment)

    def _search(self, moment: datetime) -> datetime:
        wall = moment.astimezone(self.zone).replace(tzinfo=None, fold=0)
        first, second = _readings(wall, self.zone)
        # In an hour that repeats, wall times that are past will come once more.
        walls = croniter(self.expression, wall - (second - first), implement_cron_bug=True)
        found: list[datetime] = []
        while True:
            wall = walls.get_next(datetime)
            moments = self._moments(wall)
            found += [due for due in moments if due > moment]
            if moments and moments[0] > moment:
                return min(found)
            if wall.year > moment.year + 50:
                raise CroniterBadDateError

    def _moments(self, wall: datetime) -> list[datetime]:
        if self.is_fixed:
            return [moment_at(wall, self.zone)]
        first, second = _readings(wall, self.zone)
        return [first, second] if first <= second else []


def parse(cron: object, daily: object, every: object, timezone: object) -> Timing:
    """The timing for the arguments of `schedule()`."""
    if [cron, daily, every].count(None) != 2:
        raise TypeError("It needs exactly one of cron=, daily_at= and every=.")
    zone = zone_of(timezone or settings.TIME_ZONE)
    if every is not None:
        return Every(every, zone)
    return daily_at(daily, zone) if cron is None else Cron(cron, zone)


def daily_at(value: object, zone: ZoneInfo) -> Cron:
    at = time_of_day(value, "daily_at")
    return Cron(f"{at.minute} {at.hour} * * *", zone, f"daily at {at:%H:%M}")


def moment_at(wall: datetime, zone: tzinfo) -> datetime:
    """When the clocks first show this time, or when they land if they jump over it."""
    first, second = _readings(wall, zone)
    while first > second:
        wall = wall.replace(second=0, microsecond=0) + timedelta(minutes=1)
        first, second = _readings(wall, zone)
    return first


def time_of_day(value: object, what: str) -> time:
    """From a `time`, or from text like "08:30", "8.30", "8h30", "2:30 p.m." and "8am"."""
    text = value.isoformat() if isinstance(value, time) else value
    pattern = r"(\d\d?)(?:[:.h](\d\d)(?::00)?)?\s*(?:([ap])\.?m\.?)?"
    if isinstance(text, str):
        text = text.strip().lower()
        match = re.fullmatch(pattern, {"noon": "12:00", "midnight": "0:00"}.get(text, text))
        # A bare "8" could be morning or evening.
        if match and (match[2] or match[3]):
            hour, minute, half = int(match[1]), int(match[2] or 0), match[3]
            if minute < 60 and (1 <= hour <= 12 if half else hour < 24):
                return time(hour % 12 + 12 * (half == "p") if half else hour, minute)
    raise ValueError(f'{what} must be a time in whole minutes, like "02:30", not {value!r}.')


def interval(typed: str) -> float | None:
    """The seconds in text like "15 minutes", "1.5h" and "every hour". None for any other text."""
    text = " ".join(typed.lower().split())
    match = re.fullmatch(r"(?:every |each )?(\d+(?:\.\d+)?)? ?([a-z]+)", text)
    return float(match[1] or 1) * _UNITS[match[2]] if match and match[2] in _UNITS else None


def zone_of(value: object) -> ZoneInfo:
    name = str(value).strip().replace(" ", "_")
    with suppress(LookupError, ValueError, OSError):
        return ZoneInfo(name)
    if name.lower() not in zone_names():
        raise ValueError(f"There is no time zone {value!r}.{zone_hint(value)}")
    return ZoneInfo(zone_names()[name.lower()])


def zone_hint(value: object) -> str:
    """Suggests the zone for a misspelt name, or for a city's name alone."""
    name = str(value).strip().replace(" ", "_").lower()
    # The nearest name to an offset or an abbreviation is another zone: Etc/GMT+2 is UTC-2.
    if re.search(r"\d|^(?:[a-z]{1,3}|[a-z]{1,4}t|[a-z]{2}sz)$", name):
        return ' Name a place, like "Europe/Amsterdam".'
    cities = [zone for key, zone in zone_names().items() if key.endswith(f"/{name}")]
    return did_you_mean(cities[0] if cities else name, zone_names().values())


@cache
def zone_names() -> dict[str, str]:
    """Every zone's name, by its lower-case form."""
    return {key.lower(): key for key in sorted(available_timezones())}


def _readings(wall: datetime, zone: tzinfo) -> list[datetime]:
    """A wall time's two moments: equal as a rule, in order if it repeats, reversed if skipped."""
    return [wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)]


def _fields(expression: str) -> list[str]:
    """The five fields in the form that croniter reads as cron does."""
    typed = _ALIASES.get(expression, expression).replace("?", "*").split()
    if len(typed) != len(_FIELDS):
        # Libraries disagree on whether a sixth field, for seconds, comes first or last.
        reason = "it needs five fields: minute, hour, day, month and weekday"
        raise CronError(expression, reason, "For seconds, use every=.")
    fields = []
    for index, (field, (unit, size, names)) in enumerate(zip(typed, _FIELDS, strict=True)):
        if re.search(r"(?<![a-z])[rh](?![a-z])", field):
            raise CronError(expression, f"it cannot have a random {unit}")
        if any(int(step) > size for step in re.findall(r"/(\d{1,9})", field)):
            reason = f"the {unit}'s step cannot be above {size}"
            raise CronError(expression, reason, "Use every= for that.")
        fields.append(_field(field[:1000], unit, names))
        alone = ["*"] * index + fields[-1:] + ["*"] * (len(_FIELDS) - index - 1)
        if len(field) > 1000 or not (field.isascii() and croniter.is_valid(" ".join(alone))):
            raise CronError(expression, f'the {unit} cannot be "{one_line(field, 40)}"')
    if fields[2] != "*" and re.search("[#l]", fields[4]):
        # croniter would want both to match, where for other weekdays either is enough.
        reason = "with a weekday like fri#2, the day must be *"
        raise CronError(expression, reason, "Use two schedules.")
    if not croniter.is_valid(" ".join(fields)):
        raise CronError(expression, "its fields do not go together")
    return fields


def _field(field: str, unit: str, names: str) -> str:
    def number(word: re.Match[str]) -> str:
        found = [n for n, name in enumerate(names.split()) if name.startswith(word[0])]
        return str(found[0]) if found and len(word[0]) > 2 else word[0]

    def single(span: re.Match[str]) -> str:
        low, high = int(span[1]), int(span[2])
        # croniter takes a range of one value for all values.
        return str(low) if low == high or (unit, low, high) == ("weekday", 7, 0) else span[0]

    field = re.sub(r"\b0+(?=\d)", "", re.sub(r"[a-z]+", number, field))
    if unit == "weekday":
        # An open range runs to Sunday, where croniter would end it on Saturday.
        field = re.sub(r"(?<![^,])(\d)/", r"\1-7/", field)
    return re.sub(r"(\d+)-(\d+)(/\d+)?", single, field)
