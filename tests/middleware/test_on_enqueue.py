import json
from datetime import timedelta
from importlib import import_module

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_jobs import PayloadError, batch, chain, enqueue_many
from django_jobs.drivers import external
from django_jobs.models import Alert, Job, Schedule
from django_jobs.scheduler.service import Scheduler
from django_jobs.testing import run_jobs
from tests.apps.hooked import jobs
from tests.apps.hooked.models import Account, Signup
from tests.apps.keys.jobs import Tenant, tenant
from tests.middleware.support import run


def request_from_outside():
    external.accept("message", json.dumps({"job": "nobody's"}))


def set_timers():
    signup = Signup.objects.create(ends_at=timezone.now() + timedelta(days=1))
    Signup.objects.create(ends_at=timezone.now())
    assert Job.objects.about(signup).filter(state="scheduled").exists()


def run_a_schedule(what=""):
    Schedule.objects.set("hourly", jobs.plain.prepare(what), cron="0 * * * *")
    Schedule.objects.update(next_run_at=timezone.now() - timedelta(seconds=1))
    Scheduler().run_round()


WAYS = {
    "one": jobs.plain.enqueue,
    "many": lambda: enqueue_many(jobs.plain.prepare() for _ in range(3)),
    "chain": lambda: chain(jobs.plain.prepare(), jobs.plain.prepare()).enqueue(),
    "batch": lambda: batch([jobs.plain.prepare()], then=jobs.plain.prepare()).enqueue(),
    "empty batch": lambda: batch([], finally_=jobs.plain.prepare()).enqueue(),
    "event": Signup.objects.create,
    "many events": lambda: Signup.objects.bulk_create(Signup() for _ in range(6)),
    "hooks": jobs.tracked_twice.enqueue,
    "children": jobs.parent.enqueue,
    "outside": request_from_outside,
    "timers": set_timers,
    "schedule": run_a_schedule,
}


@pytest.mark.parametrize("way", WAYS)
def test_it_sees_every_job_once(way, install):
    names = []

    def number(call):
        call.meta["number"] = len(names)
        names.append(call.name)

    install(on_enqueue=number)
    WAYS[way]()
    run_jobs(raise_errors=False)
    stored = sorted((row.meta["number"], row.name) for row in Job.objects.all())
    assert stored and stored == list(enumerate(names))


def test_it_is_called_when_a_job_is_enqueued_and_not_when_it_is_prepared(install, seen):
    install(on_enqueue=lambda call: seen.append(f"new {call.args[0]}"))
    prepared = batch([jobs.plain.prepare("member")], then=jobs.plain.prepare("callback"))
    assert seen == []
    prepared.enqueue()
    run_jobs()
    assert seen == ["new member", "member", "new callback", "callback"]


def test_it_reads_the_arguments_as_they_were_given(install, seen):
    install(on_enqueue=lambda call: seen.append((call.name, call.args, call.kwargs)))
    account = Account.objects.create()
    jobs.plain.enqueue("x", owner=account)
    assert seen == [(jobs.plain.name, ["x"], {"owner": account})]


def test_it_moves_a_job_without_changing_the_prepared_call(install):
    def hurry(call):
        call.queue_name, call.priority = " Urgent ", call.priority + 5
        call.meta["tags"].append("hurried")

    install(on_enqueue=hurry)
    call = jobs.plain.using(priority=1, meta={"tags": []}).prepare()
    for row in (call.enqueue(), call.enqueue()):
        assert (row.queue_name, row.priority) == ("urgent", 6)
        assert run(row).result == [jobs.plain.name, "urgent", {"tags": ["hurried"]}]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("queue_name", "a b", "letters, digits"),
        ("priority", 1000, "from -100 to 100"),
        ("meta", {"request": object()}, "meta cannot be stored"),
        ("meta", "text", "must be a dict"),
    ],
)
def test_a_bad_change_is_refused(name, value, message, install):
    install(on_enqueue=lambda call: setattr(call, name, value))
    with pytest.raises((TypeError, ValueError), match=message):
        jobs.plain.enqueue()


def refuse(call):
    if call.name == jobs.track.name or call.args == ["unwanted"] or call.name == jobs.welcome.name:
        raise PermissionError("over quota")


def test_what_it_raises_reaches_the_caller_and_nothing_is_stored(install):
    install(on_enqueue=refuse)
    calls = [jobs.plain.prepare(), jobs.plain.prepare("unwanted")]
    for enqueue in (chain(calls).enqueue, batch(calls).enqueue, lambda: enqueue_many(calls)):
        with pytest.raises(PermissionError):
            enqueue()
    with pytest.raises(PermissionError), transaction.atomic():
        Signup.objects.create()
    assert not Job.objects.exists()


def test_with_no_caller_the_refused_job_fails_alone(install):
    install(on_enqueue=refuse)
    members = batch([jobs.tracked.prepare()], then=jobs.plain.prepare("unwanted")).enqueue()
    run_jobs()
    members.refresh_from_db()
    assert (members.done, members.failed) == (1, 0)
    failed = Job.objects.filter(state="failed")
    assert [row.last_error for row in failed] == [
        "on_enqueue raised PermissionError: over quota"
    ] * 2
    assert Alert.objects.count() == 2


def test_a_refused_run_of_a_schedule_is_a_failed_job(install):
    install(on_enqueue=refuse)
    run_a_schedule("unwanted")
    assert Job.objects.get(name=jobs.plain.name).cause == "Refused by middleware"


def test_it_sees_a_django_task(install, settings):
    settings.TASKS = {
        "default": {"BACKEND": "django_jobs.backend.JobsBackend", "QUEUES": []},
        "immediate": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
    }
    install(on_enqueue=lambda call: call.meta.update(args=call.args))
    import_module("tests.apps.tasked.tasks").add.using(priority=3).enqueue(1, 2)
    row = run(Job.objects.get())
    assert (row.meta, row.priority, row.state) == ({"args": [1, 2]}, 3, "done")


def test_a_query_that_fails_in_it_does_not_undo_the_end_of_a_job(install):
    def query(call):
        if call.is_unattended:
            connection.cursor().execute("SELECT * FROM no_such_table")

    install(on_enqueue=query)
    assert run(jobs.tracked.enqueue()).state == "done"
    assert Job.objects.get(name=jobs.track.name).cause == "Refused by middleware"


def test_for_a_hook_it_runs_in_the_contexts_of_the_job_that_ended(install, seen):
    install(on_enqueue=lambda call: seen.append((tenant.get(), call.origin_meta)))
    with Tenant().restore("acme"):
        row = jobs.tracked.using(meta={"request": 7}).enqueue()
    row.cancel()
    assert seen == [("acme", {}), ("acme", {"request": 7})]


def test_using_adds_to_the_meta_and_records_arrive_loaded():
    account = Account.objects.create()
    row = jobs.plain.using(meta={"a": 1}).using(meta={"by": account}).enqueue()
    assert run(row).meta == run(row).result[2] == {"a": 1, "by": account}
    assert jobs.plain.enqueue().meta == {}
    with pytest.raises(PayloadError, match="meta cannot be stored"):
        jobs.plain.using(meta={"a": object()})


def test_a_deleted_record_in_the_meta_does_not_fail_the_job():
    row = jobs.plain.using(meta={"by": Account.objects.create()}).enqueue()
    Account.objects.all().delete()
    assert run(row).state == "done"


def test_it_costs_no_query(install):
    with CaptureQueriesContext(connection) as without:
        jobs.plain.enqueue()
    install(on_enqueue=lambda call: call.meta.update(call.origin_meta, a=1))
    with CaptureQueriesContext(connection) as with_it:
        jobs.plain.enqueue()
    assert len(with_it) <= len(without)
