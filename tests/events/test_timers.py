from datetime import UTC, date, datetime, timedelta

import pytest
from django.db import connection, transaction
from django.db.models import F
from django.forms import modelform_factory
from django.test.utils import CaptureQueriesContext

from django_jobs import At, suppress_events, watch
from django_jobs.events.checks import check_events
from django_jobs.models import Job
from django_jobs.models.fields import to_utc
from django_jobs.testing import run_jobs
from tests.apps.keys.jobs import Tenant
from tests.apps.scheduled import handlers
from tests.apps.scheduled.handlers import by_status, expire, flaky, remind, renew, wind_down
from tests.apps.scheduled.models import Subscription, Team
from tests.scheduler.conftest import NOON, time  # noqa: F401

# ruff: noqa: F811

DAY = timedelta(days=1)
create = Subscription.objects.create


@pytest.fixture
def fired(time):
    handlers.fired.clear()
    return handlers.fired


def declare(*timers):
    watch(Subscription, at=timers or [At("ends_at", remind, before=3 * DAY), At("ends_at", expire)])


def waiting(record=None):
    jobs = Job.objects.about(record) if record else Job.objects.all()
    return sorted(to_utc(job.run_after) for job in jobs.filter(state="scheduled"))


def names(fired):
    return [name for name, _, _ in fired]


def write_raw(ends_at):
    with connection.cursor() as cursor:
        value = connection.ops.adapt_datetimefield_value(ends_at)
        cursor.execute("UPDATE scheduled_subscription SET ends_at = %s", [value])


def test_each_fires_once_at_its_moment_with_the_record_as_it_is_then(time, fired):
    declare()
    record = create(ends_at=NOON + 10 * DAY, api_token="secret")
    assert waiting(record) == [NOON + 7 * DAY, NOON + 10 * DAY]
    Subscription.objects.update(status="gold")
    time.pass_(days=7, seconds=-1)
    assert run_jobs() == 0
    time.pass_(seconds=1)
    assert run_jobs() == 1
    [(_, event, _)] = fired
    assert (event.action, event.instance, event.data["status"]) == ("due", record, "gold")
    assert event.omitted == ("api_token",) and "api_token" not in event.data
    record.save()
    run_jobs(scheduled=True)
    record.save()
    assert (run_jobs(scheduled=True), names(fired)) == (0, ["remind", "expire"])


def test_a_new_date_moves_it_and_null_or_a_delete_removes_it(time):
    declare(At("ends_at", expire))
    record = create(ends_at=NOON + DAY, team=Team.objects.create())
    Subscription.objects.update(ends_at=F("ends_at") + DAY)
    assert waiting() == [NOON + 2 * DAY]
    Subscription.objects.update(ends_at=None)
    assert not Job.objects.exists()
    record.save()
    assert waiting() == [NOON + DAY]
    record.team.delete()
    assert not Job.objects.exists()


def test_it_is_undone_with_the_write(time):
    declare(At("ends_at", expire))
    create(ends_at=NOON + DAY)
    with transaction.atomic():
        Subscription.objects.update(ends_at=NOON + 2 * DAY)
        transaction.set_rollback(True)
    assert waiting() == [NOON + DAY]


def test_when_is_asked_when_it_runs(fired):
    declare(At("ends_at", expire, when=lambda event: event.data["status"] == "active"))
    lapsed, revived = create(ends_at=NOON + DAY), create(ends_at=NOON + DAY, status="off")
    lapsed.status, revived.status = "off", "active"
    Subscription.objects.bulk_update([lapsed, revived], ["status"])
    run_jobs(scheduled=True)
    assert [event.pk for _, event, _ in fired] == [revived.pk]
    assert Job.objects.about(lapsed).get().state == "cancelled"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"ends_at": NOON + DAY}, ["remind"]),
        ({"ends_at": NOON - DAY}, ["expire"]),
        ({"renews_on": NOON.date()}, ["remind"]),
        ({"renews_on": NOON.date() - DAY}, []),
    ],
)
def test_a_past_moment_fires_at_once_but_no_reminder_of_a_past_date(fired, values, expected):
    declare(), declare(At("renews_on", remind, before=DAY))
    create(**values)
    run_jobs()
    assert names(fired) == expected


@pytest.mark.parametrize("use_tz", [True, False])
@pytest.mark.parametrize(
    ("day", "options", "moment"),
    [
        (date(2027, 6, 1), {}, "2027-05-31 22:00"),
        (date(2027, 3, 27), {"after": DAY, "time": "09:00"}, "2027-03-28 07:00"),
        (date(2027, 11, 1), {"before": 3 * DAY, "time": "9 am"}, "2027-10-29 07:00"),
        (date(2027, 3, 28), {"time": "02:30"}, "2027-03-28 01:00"),
        (date(2027, 10, 31), {"time": "02:30"}, "2027-10-31 00:30"),
        (date(2027, 3, 28), {"before": 12 * 3600, "time": "09:00"}, "2027-03-27 19:00"),
    ],
)
def test_a_days_time_is_local_across_clock_changes(fired, settings, use_tz, day, options, moment):
    settings.TIME_ZONE, settings.USE_TZ = "Europe/Amsterdam", use_tz
    declare(At("renews_on", expire, **options))
    create(renews_on=day)
    assert waiting() == [datetime.fromisoformat(moment).replace(tzinfo=UTC)]
    assert run_jobs(scheduled=True) == len(fired) == 1


def test_without_time_zone_support_a_moment_is_local(fired, settings):
    settings.TIME_ZONE, settings.USE_TZ = "Europe/Amsterdam", False
    declare(At("ends_at", expire), At("ends_at", remind, before=DAY, time="08:00"))
    create(ends_at=datetime(2027, 7, 1, 0, 30))
    assert waiting() == [datetime(2027, 6, 30, h, m, tzinfo=UTC) for h, m in ((6, 0), (22, 30))]
    assert run_jobs(scheduled=True) == len(fired) == 2


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "America/Adak"])
@pytest.mark.parametrize(("edge", "count"), [(datetime.min, 2), (datetime.max, 0)])
def test_a_date_at_the_edge_of_the_calendar_never_fails_a_write(fired, settings, zone, edge, count):
    settings.TIME_ZONE = zone
    for field in ("ends_at", "renews_on"):
        declare(At(field, remind, before=DAY, time="09:00"), At(field, expire, after=DAY))
    create(ends_at=edge.replace(tzinfo=UTC), renews_on=edge.date())
    run_jobs(scheduled=True)
    assert names(fired) == ["expire"] * count


@pytest.mark.parametrize("ends_at", [NOON + 300 * DAY, None])
def test_it_never_fires_for_a_date_that_raw_sql_has_changed(fired, ends_at):
    declare(At("ends_at", expire))
    create(ends_at=NOON + DAY)
    run_jobs()
    write_raw(ends_at)
    run_jobs(scheduled=True)
    assert (fired, Job.objects.get().cause) == ([], "Date changed")


def test_a_retry_by_hand_fires_only_for_the_same_date(fired):
    declare(At("ends_at", flaky))
    create(ends_at=NOON, status="hopeless")
    run_jobs(raise_errors=False)
    failed = Job.objects.get()
    failed.retry(), run_jobs(raise_errors=False)
    Subscription.objects.update(ends_at=NOON + 297 * DAY)
    failed.retry(), run_jobs()
    assert (len(fired), waiting()) == (2, [NOON + 297 * DAY])


def test_a_date_that_comes_back_fires_by_its_newest_timer_alone(fired):
    declare(At("ends_at", expire))
    create(ends_at=NOON)
    # As if a worker had claimed it, and was stopped before it could begin.
    Job.objects.update(state="running")
    Subscription.objects.update(ends_at=NOON + DAY), Subscription.objects.update(ends_at=NOON)
    Job.objects.filter(state="running").update(state="queued")
    run_jobs()
    assert (len(fired), Job.objects.get(state="cancelled").cause) == (1, "Timer replaced")


def test_a_form_that_drops_the_microseconds_leaves_the_date_alone(time, fired):
    declare()
    record = create(ends_at=NOON + DAY + timedelta(microseconds=250))
    run_jobs()
    form = modelform_factory(Subscription, fields=["ends_at"])
    form({"ends_at": form(instance=record)["ends_at"].value()}, instance=record).save()
    assert Subscription.objects.get().ends_at == NOON + DAY
    run_jobs(scheduled=True)
    assert names(fired) == ["remind", "expire"]


def test_a_waiting_timer_holds_up_none_of_its_records_ordered_events(fired):
    watch(Subscription, update=handlers.in_order, at=At("ends_at", handlers.in_order))
    create(ends_at=NOON + DAY)
    Subscription.objects.update(status="gold")
    run_jobs()
    Subscription.objects.update(ends_at=NOON + 2 * DAY)
    run_jobs(scheduled=True)
    assert names(fired) == ["update", "update", "due"]


def test_a_new_date_cancels_a_timer_that_waits_for_its_next_attempt(fired):
    declare(At("ends_at", flaky))
    create(ends_at=NOON)
    run_jobs(raise_errors=False)
    Subscription.objects.update(ends_at=NOON + DAY)
    assert waiting() == [NOON + DAY]
    assert Job.objects.get(state="cancelled").history.count() == 1


def test_a_handler_may_set_its_own_next_date_for_ever(time, fired):
    declare(At("ends_at", renew))
    create(ends_at=NOON + 30 * DAY)
    for _ in range(30):
        time.pass_(days=30)
        assert run_jobs() == 1
    assert waiting() == [time.now + 30 * DAY]
    assert Job.objects.filter(state="done").count() == 30


def test_a_handler_that_sleeps_goes_on_whatever_becomes_of_the_date(fired):
    declare(At("ends_at", wind_down))
    create(ends_at=NOON)
    run_jobs()
    Subscription.objects.update(ends_at=NOON + 9 * DAY), Subscription.objects.update(ends_at=None)
    run_jobs(scheduled=True)
    assert names(fired) == ["wind_down"]


def test_timers_that_share_a_key_all_fire(fired):
    declare(At("ends_at", by_status))
    create(ends_at=NOON), create(ends_at=NOON)
    Subscription.objects.filter(pk=create(ends_at=NOON).pk).delete()
    assert run_jobs(scheduled=True) == len(fired) == 2


def test_suppressed_writes_move_timers_and_fire_nothing(time):
    declare(At("ends_at", expire))
    with suppress_events():
        create(ends_at=NOON - DAY), create(ends_at=NOON + DAY)
    with suppress_events(expire):
        create(ends_at=NOON + 2 * DAY)
    assert waiting() == [NOON + DAY] and Job.objects.count() == 1


def test_a_timer_stays_its_tenants_when_a_script_moves_it(fired, settings):
    settings.DJANGO_JOBS = {"CONTEXTS": [Tenant]}
    declare(At("ends_at", expire))
    with Tenant().restore("acme"):
        create(ends_at=NOON + DAY)
    Subscription.objects.update(ends_at=NOON + 2 * DAY)
    assert waiting() == [NOON + 2 * DAY]
    run_jobs(scheduled=True)
    assert [tenant for _, _, tenant in fired] == ["acme"]


def test_the_sync_driver_fires_it_no_earlier_than_its_moment(
    transactional_db, time, fired, settings
):
    settings.DJANGO_JOBS = {"DRIVER": "sync"}
    declare()
    create(ends_at=NOON + DAY)
    assert (names(fired), waiting()) == (["remind"], [NOON + DAY])


def test_a_bulk_write_takes_a_few_statements(time):
    declare()
    Subscription.objects.bulk_create(Subscription(ends_at=NOON + 9 * DAY) for _ in range(300))
    with CaptureQueriesContext(connection) as queries:
        Subscription.objects.update(ends_at=NOON + 10 * DAY)
    assert len(queries) < 20
    assert waiting() == [NOON + 7 * DAY] * 300 + [NOON + 10 * DAY] * 300


def test_a_write_of_other_fields_costs_nothing(time, django_assert_num_queries):
    declare()
    record = create(ends_at=NOON + 9 * DAY)
    with django_assert_num_queries(2):
        record.save(update_fields=["status"])
        Subscription.objects.update(status="gold")


@pytest.mark.django_db(databases="__all__", transaction=True)
@pytest.mark.parametrize("router", ["QueueOnOther", "LaggingReplica"])
def test_routed_databases(fired, settings, router):
    settings.DATABASE_ROUTERS = [f"tests.support.routers.{router}"]
    declare(At("ends_at", expire))
    with transaction.atomic():
        create(ends_at=NOON + DAY)
        Subscription.objects.update(ends_at=NOON + 2 * DAY)
    assert waiting() == [NOON + 2 * DAY]
    assert run_jobs(scheduled=True) == len(fired) == 1


@pytest.mark.once
@pytest.mark.parametrize(
    ("declaration", "number", "says"),
    [
        ({"at": At("end_at", expire)}, 104, 'mean "ends_at"'),
        ({"at": At("status", expire)}, 110, '"status" is a CharField'),
        ({"at": At("ends_at", "no.such.job")}, 101, "no handler"),
        ({"at": At("ends_at", print)}, 102, "not a job"),
        ({"at": At("ends_at", expire, when=lambda: True)}, 103, "only argument"),
        ({"at": At("ends_at", expire, before=1, after=1)}, 110, "not both"),
        ({"at": At("ends_at", expire, before="3 days")}, 110, "seconds or a timedelta"),
        ({"at": At("ends_at", expire, after=-DAY)}, 110, "at least 0"),
        ({"at": At("renews_on", expire, time="25:00")}, 110, 'like "02:30"'),
        ({"at": expire}, 110, "at=[At("),
        ({"update": At("ends_at", expire)}, 110, "at=[At("),
    ],
)
def test_a_mistake_is_one_check_error(declaration, number, says):
    watch(Subscription, **declaration)
    [error] = check_events(None)
    assert error.id == f"django_jobs.E{number}" and says in error.msg
