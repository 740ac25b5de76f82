"""A form with one field that takes a stored schedule's times as people write them."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from django import forms
from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_jobs.db import clock
from django_jobs.models import Schedule
from django_jobs.scheduler import stored, timing

# These follow the calendar, where "every 24 hours" would move when the clocks change.
_NAMED = {
    **{name: f"@{name}" for name in ("hourly", "daily", "weekly", "monthly", "yearly")},
    "every day": "@daily",
    **{f"every {unit}": f"@{unit}ly" for unit in ("week", "month", "year")},
}
_DAYS = {
    **dict.fromkeys(["day", "daily"], "*"),
    "weekday": "mon-fri",
    "weekend": "sat,sun",
    **{day[:end]: day[:3] for day in timing.WEEKDAYS for end in range(3, len(day) + 1)},
}
# As in "monthly", "the 15th of each month", "monthly on the 2nd" and "last day of the month".
_DAY_OF_MONTH = r"(?:on )?(?:the )?(\d\d?(?:st|nd|rd|th)|first|last)(?: day)?"
_MONTHLY = re.compile(
    rf"{_DAY_OF_MONTH} of (?:the|every) month|(?:monthly|every month)(?: {_DAY_OF_MONTH})?"
)
_CLOCK = r"\d\d?(?:[:.h]\d\d)*(?: ?[ap]\.?m\.?)?|noon|midnight"
_CLOCKS = re.compile(
    rf"(?<![\w:.])(?:{_CLOCK})(?:(?:,? and |, ?| ?& ?)(?:at )?(?:{_CLOCK}))+(?![\w:.])"
)


class TimesForm(forms.Form):
    """Once it is valid, `times` holds the arguments for `Schedule.objects.set()`."""

    when = forms.CharField(
        label=_("When"),
        widget=forms.TextInput({"autocapitalize": "off", "autocomplete": "off"}),
        help_text=_("Like 08:00, Monday at 8am, every 15 minutes, or a cron expression."),
    )
    timezone = forms.CharField(
        label=_("Time zone"),
        required=False,
        widget=forms.TextInput({"list": "dj-zones", "autocomplete": "off"}),
    )
    times: dict[str, Any] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["timezone"].widget.attrs["placeholder"] = settings.TIME_ZONE

    def clean(self) -> dict[str, Any] | None:
        if {"when", "timezone"} <= self.cleaned_data.keys():
            try:
                times = read_when(self.cleaned_data["when"])
                times["timezone"] = self.cleaned_data["timezone"]
                self.times = stored.time_columns(times)
            except ValidationError as error:
                self.add_error("timezone" if error.code == "timezone" else "when", error)
        return super().clean()

    def next_times(self, count: int = 5) -> list[datetime]:
        """In the schedule's own zone. Empty unless the times are valid."""
        if self.times is None:
            return []
        rule = stored.declaration_of(Schedule(**self.times)).timing
        moments = [clock.now()]
        for _turn in range(count):
            moments.append(rule.after(moments[-1]))
        zone = timing.zone_of(self.times["timezone"] or settings.TIME_ZONE)
        return [moment.astimezone(zone) for moment in moments[1:]]


def read_when(typed: str) -> dict[str, Any]:
    """The one of cron, daily_at and every that the text stands for."""
    text = re.sub(r"\beach\b", "every", " ".join(typed.lower().split()))
    text = re.sub(r"(?<=\d) ?o['’]?clock", ":00", text)  # noqa: RUF001
    if text in _NAMED:
        return {"cron": _NAMED[text]}
    if timing.interval(text) is not None:
        return {"every": text}
    if times := _several_times(text) or _monthly(text) or _days_and_time(text):
        return times
    if text.startswith("@") or "*" in text or re.match(r"\d[\d,/-]* \d[\d,/-]* ", text):
        return {"cron": text}
    message = gettext(
        "This is not a time that can be read. Write it like 08:00, Monday at 8am, weekdays at "
        "17:30, the 1st of the month at 9:00, every 15 minutes, or as a cron expression."
    )
    raise ValidationError(message, code="when")


def write_when(row: Schedule) -> str:
    """Text that `read_when` reads back as the row's times."""
    if row.every:
        if row.every == 86400:
            return "every 24 hours"
        units = (("days", 86400), ("hours", 3600), ("minutes", 60))
        unit, size = next((u for u in units if row.every % u[1] == 0), ("seconds", 1))
        return f"every {row.every / size:.15g} {unit}".replace(f" 1 {unit}", f" {unit[:-1]}")
    if weekly := re.fullmatch(r"(\d\d?) (\d\d?) \* \* ((?:[a-z]{3}[,-])*[a-z]{3})", row.cron):
        minute, hour, days = weekly.groups()
        return f"{days.title().replace(',', ', ')} at {hour:0>2}:{minute:0>2}"
    return str(row.daily_at or row.cron)


def _several_times(text: str) -> dict[str, Any] | None:
    """As in "weekdays at 8am and 5pm". Cron can only say that of times with the same minute."""
    if not (found := _CLOCKS.search(text)):
        return None
    typed = re.findall(_CLOCK, found[0])
    # In "2:00 and 5:00 pm", the "pm" may be meant for both.
    if len({"m" in each for each in typed if each[0].isdigit()}) > 1:
        return None
    try:
        times = sorted({timing.time_of_day(each, "when") for each in typed})
    except ValueError:
        return None
    first = f"{text[: found.start()]}{typed[0]}{text[found.end() :]}"
    single = _monthly(first) or _days_and_time(first)
    if not single or len({each.minute for each in times}) > 1:
        return None
    days = single["cron"].split(" ", 2)[2] if "cron" in single else "* * *"
    return {"cron": f"{times[0].minute} {','.join(str(each.hour) for each in times)} {days}"}


def _monthly(text: str) -> dict[str, Any] | None:
    if not (found := _MONTHLY.search(text)):
        return None
    ordinal = found[1] or found[2] or "first"
    day = {"first": "1", "last": "l"}.get(ordinal, ordinal[:-2])
    rest = f"{text[: found.start()]} {text[found.end() :]}".strip(" ,")
    # Without "at", a bare number might be the day.
    hour = re.sub(r"^at (\d\d?)$", r"\1:00", rest).removeprefix("at ")
    with suppress(ValueError):
        at = timing.time_of_day(hour, "when")
        return {"cron": f"{at.minute} {at.hour} {day} * *"}
    return None


def _days_and_time(text: str) -> dict[str, Any] | None:
    if not (clock_time := re.search(rf"(?<![\w:.])(?:{_CLOCK})(?![\w:.])", text)):
        return None
    before, hour, after = text[: clock_time.start()], clock_time[0], text[clock_time.end() :]
    # In "every 2 Mondays" and "every 1h30", the number is no time of day.
    if before.strip() == "every" and re.fullmatch(r"[\d:.h]+", hour):
        return None
    # "Monday 8", "at 8" and "8 on Monday" have a time of day, where "8 Mondays" has none.
    if hour.isdigit() and (before or after.startswith(" on ")):
        hour += ":00"
    rest = f"{before} {after}"
    rest = re.sub(r" ?(?:-|–|\bto\b) ?", "-", rest)  # noqa: RUF001
    words = [w for w in re.split(r"[ ,.&]+", rest) if w not in ("", "every", "on", "at", "and")]
    with suppress(KeyError, ValueError):
        days = ["-".join(_DAYS[day.removesuffix("s")] for day in w.split("-")) for w in words]
        at = timing.time_of_day(hour, "when")
        if days in ([], ["*"]):
            return {"daily_at": at}
        return {"cron": f"{at.minute} {at.hour} * * {','.join(days)}"}
    return None
