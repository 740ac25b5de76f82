"""Existing records and timers follow when an `At` is added, changed or removed."""

from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from uuid import UUID

import pytest
from django.core.management import call_command
from django.db import connection, connections

from django_jobs import At, job, watch
from django_jobs.api import registry, scopes
from django_jobs.db import clock
from django_jobs.engine.inline import run_due
from django_jobs.events import catching_up, declarations, spool
from django_jobs.models import Job, TimerRules
from django_jobs.scheduler.maintenance import MaintenanceService
from django_jobs.testing import run_jobs
from tests.apps.keys.jobs import Tenant
from tests.apps.scheduled.handlers import expire, notify, remind
from tests.apps.scheduled.models import Booking, Subscription
from tests.events.test_timers import DAY, create, declare, fired, waiting, write_raw  # noqa: F401
from tests.scheduler.conftest import NOON, time  # noqa: F401
from tests.support import wait_for

# ruff: noqa: F811

TASK = "housekeeping.timers"
EXPIRE, REMIND = At("ends_at", expire), At("ends_at", remind, before=DAY)


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(spool, "PAGE_SIZE", 3)


def deploy(*timers):
    """Give this process these declarations in place of its earlier ones."""
    declarations.watched[:] = [pair for pair in declarations.watched if pair[0] is not Subscription]
    declarations.changed.send(None)
    if timers:
        declare(*timers)


def catch_up():
    while catching_up.take_turn(5):
        pass


def test_existing_records_get_timers_for_their_future_moments_only(time):
    for days in (-400, -1, None, 0.5, 2, 3, 4):
        create(ends_at=days and NOON + days * DAY)
    create(renews_on=date.max), create(renews_on=date.min)
    deploy(REMIND, At("renews_on", expire))
    create(ends_at=NOON + 5 * DAY)
    catch_up()
    assert waiting() == [NOON + days * DAY for days in (1, 2, 3, 4)]
    assert Job.objects.count() == 4


def test_a_composite_key_is_paged_through(time, fired):
    nights = [NOON.date() + days * DAY for days in range(1, 5)]
    rooms = [UUID(int=1), UUID(int=2)]
    Booking.objects.bulk_create(Booking(room=r, night=n) for r in rooms for n in nights)
    watch(Booking, at=At("night", expire))
    catch_up()
    Booking.objects.filter(room=rooms[0]).delete()
    run_jobs(scheduled=True)
    assert [event.pk for _, event, _ in fired] == [(rooms[1], night) for night in nights]


def test_a_burst_gives_it_one_turn_before_the_jobs_and_the_rest_afterwards(time):
    for _ in range(8):
        create(ends_at=NOON + DAY)
    deploy(EXPIRE)
    service = MaintenanceService()
    hasty = partial(catching_up.take_turn, 0)
    service.tasks = {TASK: replace(service.tasks[TASK], task=hasty)}
    service.run_round(before_jobs=True)
    assert len(waiting()) < 8
    service.finish_round(lambda: False)
    assert len(waiting()) == 8


def test_a_changed_declaration_replaces_its_timers_and_a_removed_one_takes_them_along(time):
    deploy(EXPIRE, REMIND)
    for _ in range(4):
        create(ends_at=NOON + 9 * DAY)
    catch_up()
    untouched = set(Job.objects.filter(name=expire.name))
    deploy(EXPIRE, At("ends_at", remind, before=2 * DAY))
    catch_up()
    assert waiting() == [NOON + 7 * DAY] * 4 + [NOON + 9 * DAY] * 4
    assert untouched < set(Job.objects.all())
    deploy()
    catch_up()
    assert not Job.objects.exists()


def test_a_moment_that_passes_while_it_catches_up_fires_once(time, fired):
    records = [create(ends_at=NOON + timedelta(minutes=1)) for _ in range(8)]
    deploy(EXPIRE)
    while not Job.objects.exists():
        catching_up.take_turn(0)
    records.append(create(ends_at=NOON + timedelta(minutes=1)))
    time.pass_(minutes=2)
    run_jobs(), catch_up(), run_jobs()
    assert sorted(event.pk for _, event, _ in fired) == [record.pk for record in records]


@pytest.fixture
def rename(monkeypatch):
    """Deploys `notify` under a new name, and with these options."""
    monkeypatch.setattr(registry, "definitions", dict(registry.definitions))

    def deploy_renamed(**options):
        del registry.definitions[notify.name]
        renamed = job(name="notify-anew", **options)(notify.function)
        renamed.loaded_at_startup = True
        deploy(At("ends_at", renamed))

    deploy(At("ends_at", notify))
    return deploy_renamed


def test_a_handler_that_is_renamed_with_an_alias_keeps_its_timers(time, fired, rename, settings):
    settings.DJANGO_JOBS = {"CONTEXTS": [Tenant]}
    with Tenant().restore("acme"):
        records = [create(ends_at=NOON + days * DAY) for days in (1, 3, 4)]
    catch_up()
    time.pass_(days=2)
    rename(aliases=[notify.name])
    Subscription.objects.filter(pk=records[2].pk).update(ends_at=NOON + 5 * DAY)
    catch_up()
    assert [row.name for row in Job.objects.order_by("run_after")] == [
        notify.name,
        *["notify-anew"] * 2,
    ]
    run_jobs()
    rename()
    catch_up()
    run_jobs(scheduled=True)
    assert [(event.pk, tenant) for _, event, tenant in fired] == [(r.pk, "acme") for r in records]


def test_it_goes_on_where_it_was_interrupted(transactional_db, time, monkeypatch):
    for _ in range(8):
        create(ends_at=NOON + DAY)
    deploy(EXPIRE)
    while not Job.objects.exists():
        assert catching_up.take_turn(0)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("django_jobs.events.payloads.storable", lambda *args: 1 / 0)
        catch_up()
    assert len(waiting()) == 3
    catch_up()
    assert len(waiting()) == 8


def test_what_old_code_writes_during_the_deploy_is_found_an_hour_later(time):
    deploy(EXPIRE)
    cancelled = create(ends_at=NOON + DAY)
    catch_up()
    Job.objects.about(cancelled).cancel()
    deploy()
    create(ends_at=NOON + 2 * DAY)
    deploy(EXPIRE)
    time.pass_(hours=1)
    catch_up()
    assert waiting() == [NOON + 2 * DAY]


def test_old_code_neither_removes_nor_fires_the_timers_of_newer_code(time, fired):
    deploy(EXPIRE)
    create(ends_at=NOON + timedelta(seconds=5))
    catch_up()
    TimerRules.objects.update(loaded_at=catching_up._LOADED_AT + 60)
    deploy()
    time.pass_(seconds=5)
    catch_up()
    assert [ran.state for ran in run_due(lambda queue_name: True, False)] == ["scheduled"]
    deploy(EXPIRE)
    assert run_jobs(scheduled=True) == len(fired) == 1


def test_declarations_that_nobody_runs_any_more_give_way(time):
    deploy(EXPIRE)
    create(ends_at=NOON + DAY)
    catch_up()
    TimerRules.objects.update(loaded_at=catching_up._LOADED_AT + 60)
    deploy()
    time.pass_(minutes=3)
    catch_up()
    assert not Job.objects.exists()


def test_a_retried_timer_of_a_removed_declaration_does_not_fire(time, fired):
    deploy(EXPIRE)
    create(ends_at=NOON + DAY)
    catch_up()
    Job.objects.all().cancel()
    deploy()
    catch_up()
    Job.objects.all().retry()
    run_jobs(scheduled=True)
    assert (fired, Job.objects.get().cause) == ([], "Declaration removed")


def test_run_jobs_catches_up_with_a_change(time, fired):
    catch_up()
    create(ends_at=NOON + DAY)
    deploy(EXPIRE)
    assert run_jobs(scheduled=True) == len(fired) == 1


def test_a_command_mends_what_raw_sql_has_left(time, capsys):
    deploy(EXPIRE)
    create(ends_at=NOON + DAY), create()
    write_raw(NOON + 2 * DAY)
    call_command("jobs", "schedule", "timers", skip_checks=True)
    assert waiting() == [NOON + 2 * DAY] * 2


@pytest.mark.only_db("postgresql", "mariadb", "mysql")
def test_it_neither_waits_for_a_locked_record_nor_passes_it_over(transactional_db, time):
    records = [create(ends_at=NOON + DAY) for _ in range(5)]
    deploy(EXPIRE)
    writer = connections.create_connection("default")
    writer.set_autocommit(False)
    with writer.cursor() as cursor:
        cursor.execute(f"UPDATE scheduled_subscription SET status = '' WHERE id = {records[1].pk}")
    try:
        catch_up()
        assert not waiting(records[1])
    finally:
        writer.close()
    catch_up()
    assert len(waiting()) == 5


class Schema(Tenant):
    """A schema for each tenant, as with django-tenants."""

    def all(self):
        return ["acme", "zenith"]

    def restore(self, value):
        with connection.cursor() as cursor:
            cursor.execute(f"SET search_path = {value or 'public'}, public")
        return super().restore(value)


@pytest.mark.only_db("postgresql")
def test_tenants_with_tables_of_their_own_each_have_their_timers(time, fired, settings, request):
    settings.DJANGO_JOBS = {"CONTEXTS": [Schema]}
    request.addfinalizer(scopes.of_record.cache_clear)
    scopes.of_record.cache_clear()
    table = Subscription._meta.db_table
    for name in Schema().all():
        with connection.cursor() as cursor:
            cursor.execute(f"CREATE SCHEMA {name} CREATE TABLE {table} (LIKE public.{table})")
        with Schema().restore(name):
            create(pk=1, ends_at=NOON + DAY)
    deploy(EXPIRE)
    catch_up()
    with Schema().restore("zenith"):
        Subscription.objects.update(ends_at=NOON + 2 * DAY)
    assert waiting() == [NOON + DAY, NOON + 2 * DAY]
    run_jobs(scheduled=True)
    assert [tenant for _, _, tenant in fired] == ["acme", "zenith"]


def test_a_worker_catches_up_when_it_starts_and_fires_the_timer(worker):
    later = create(ends_at=clock.now() + DAY)
    worker("--processes=1", settings={"INSTALLED_APPS": ["tests.events.dated"]})
    wait_for(lambda: waiting(later))
    deploy(EXPIRE)
    Subscription.objects.update(ends_at=clock.after(0.2))
    wait_for(lambda: Job.objects.get().state == "done")
