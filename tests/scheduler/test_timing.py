import random
from datetime import UTC, datetime, time, timedelta
from itertools import pairwise, takewhile
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim

from django_jobs.scheduler.timing import Cron, Every, daily_at, zone_of

pytestmark = pytest.mark.once

START, END = datetime(2027, 1, 1, tzinfo=UTC), datetime(2028, 1, 1, tzinfo=UTC)
AMSTERDAM = ZoneInfo("Europe/Amsterdam")
ZONES = [
    *("UTC", "Europe/Amsterdam", "Europe/Dublin", "America/New_York", "America/St_Johns"),
    *("America/Santiago", "America/Havana", "America/Nuuk", "Africa/Cairo", "Africa/Casablanca"),
    *("Asia/Kathmandu", "Asia/Beirut", "Australia/Sydney", "Australia/Lord_Howe"),
    *("Pacific/Chatham", "Antarctica/Troll"),
]


def ours(timing, start, end):
    while (start := timing.after(start)) < end:
        yield start


def oracle(expression, zone, start, end):
    found = (due.astimezone(UTC) for due in CronSim(expression, start.astimezone(zone)))
    return list(takewhile(lambda due: due < end, found))


def clock_changes(zone):
    days = [START + timedelta(days) for days in range(366)]
    return [a for a, b in pairwise(days) if a.astimezone(zone).utcoffset() != offset(b, zone)]


def offset(moment, zone):
    return moment.astimezone(zone).utcoffset()


def field(rng, low, high, stars):
    a, b = sorted(rng.choices(range(low, high + 1), k=2))
    step = rng.randint(2, max((high - low) // 2, 2))
    if rng.random() < stars:
        return rng.choice(["*", "*", f"*/{step}"])
    return rng.choice(
        [f"{a}", f"{a},{b}", f"{a}-{b}", f"{a}-{a}", f"{a}-{b}/{step}", f"{a}/{step}"]
    )


def by_the_minute(expression, zone, start, end):
    """A second oracle for wildcard expressions: every real minute whose wall time matches."""
    fields = CronSim(expression, start)
    minutes = (start + timedelta(minutes=n) for n in range(1, (end - start).days * 1440))
    walls = ((moment, moment.astimezone(zone)) for moment in minutes)
    return [m for m, wall in walls if wall.minute in fields.minutes and wall.hour in fields.hours]


@pytest.mark.parametrize("name", ZONES)
def test_a_year_of_due_times_agrees_with_cronsim(name):
    zone, rng = ZoneInfo(name), random.Random(name)
    for _ in range(4):
        times = f"{rng.randrange(60)} {rng.choice([0, 1, 2, 3, 23])}"
        dates = [field(rng, 1, 28, 0.6), field(rng, 1, 12, 0.7), field(rng, 0, 7, 0.6)]
        expression = " ".join([times, *dates])
        found = list(ours(Cron(expression, zone), START, END))
        assert found == oracle(expression, zone, START, END), expression


@pytest.mark.parametrize("name", ZONES)
def test_the_days_around_each_clock_change_agree_with_cronsim(name):
    zone, rng = ZoneInfo(name), random.Random(name)
    for day in clock_changes(zone):
        start, end = day - timedelta(hours=6), day + timedelta(hours=42)
        for _ in range(6):
            minutes = rng.choice(["0", "30", "15,45", "*/20", "10-50/25"])
            hours = rng.choice(["*", "*/2", "0-23", "2", "0-3", "23", field(rng, 0, 23, 0)])
            expression = f"{minutes} {hours} * * *"
            # The one difference: where clocks move by half an hour or at a quarter to, cronsim
            # steps over real times of a wildcard expression.
            is_odd = name in ("Australia/Lord_Howe", "Pacific/Chatham") and "*" in minutes + hours
            expected = (by_the_minute if is_odd else oracle)(expression, zone, start, end)
            assert list(ours(Cron(expression, zone), start, end)) == expected, expression


@pytest.mark.parametrize("name", ["Europe/Amsterdam", "America/New_York", "Australia/Sydney"])
def test_a_daily_time_runs_once_a_night_and_an_hourly_one_every_real_hour(name):
    zone = ZoneInfo(name)
    for at in ("01:30", "02:30"):
        nights = [due.astimezone(zone).date() for due in ours(daily_at(at, zone), START, END)]
        assert {b - a for a, b in pairwise(nights)} == {timedelta(days=1)}
    for day in clock_changes(zone):
        hours = ours(Cron("@hourly", zone), day - timedelta(1), day + timedelta(2))
        assert {b - a for a, b in pairwise(hours)} == {timedelta(hours=1)}


def test_the_latest_due_time_is_found_from_any_moment():
    rng, start = random.Random(1), datetime(2027, 10, 30, 20, tzinfo=UTC)
    for timing in (Cron("*/20 * * * *", AMSTERDAM), Cron("30 2,3 * * *", AMSTERDAM), Every(777.7)):
        dues = list(ours(timing, start, start + timedelta(days=2)))
        for now in (dues[0] + timedelta(seconds=rng.uniform(0, 40_000)) for _ in range(40)):
            assert timing.latest(dues[0], now) == max(due for due in dues if due <= now)
            assert timing.after(now) == min(due for due in dues if due > now)
    assert Cron("* * * * *", AMSTERDAM).latest(START, END) == END


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("  0  8 *\t* MON ", "0 8 * * 1"),
        ("00 08 ? * Monday", "0 8 * * 1"),
        ("0 8 * January tues, Thurs", "0 8 * 1 2,4"),
        ("0 8 * * mon - fri", "0 8 * * 1-5"),
        ("0 5-5 * * sun-sun", "0 5 * * 0"),
        ("0 5 * * 7/2", "0 5 * * 7"),
        ("0 5 * * mon/2", "0 5 * * 1-7/2"),
        ("@Daily", "0 0 * * *"),
    ],
)
def test_cron_as_people_type_it(typed, clean):
    assert Cron(typed, AMSTERDAM).rule == Cron(clean, AMSTERDAM).rule


@pytest.mark.parametrize(
    ("expression", "days"),
    [("0 0 L * *", [31, 28]), ("0 0 * * fri#2", [8, 12]), ("0 0 * * sat-sun", [2, 3])],
)
def test_last_days_nth_weekdays_and_weekends(expression, days):
    assert [due.day for due in ours(Cron(expression, zone_of("utc")), START, END)][:2] == days


@pytest.mark.parametrize("typed", ["2:00", "02:00:00", " 02:00 ", "2 AM", "2.00am", time(2)])
def test_times_as_people_type_them(typed):
    assert daily_at(typed, AMSTERDAM).text == "daily at 02:00 Europe/Amsterdam"


def test_noon_and_midnight():
    assert daily_at("12am", AMSTERDAM).rule == daily_at("0:00", AMSTERDAM).rule
    assert daily_at("12:30 pm", AMSTERDAM).rule == daily_at("12:30", AMSTERDAM).rule


def test_zones_as_people_type_them():
    assert zone_of(" america/new york") == zone_of(ZoneInfo("America/New_York"))
    assert zone_of(UTC).key == "UTC"


def test_every_counts_from_a_midnight_in_its_zone():
    week = Every(timedelta(weeks=1), AMSTERDAM)
    assert week.after(START) == datetime(2027, 1, 4, tzinfo=AMSTERDAM)


@pytest.mark.parametrize("name", ["GMT+2", "UTC+2", "utc -5", "+02:00", "CEST", "PST", "WEST"])
def test_no_zone_is_guessed_for_an_offset_or_an_abbreviation(name):
    with pytest.raises(ValueError, match=r"'\. Name a place"):
        zone_of(name)
