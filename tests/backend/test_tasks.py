import pickle
from contextlib import suppress
from datetime import date, timedelta

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.tasks import task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.tasks.signals import task_finished
from django.urls import reverse
from django.utils import timezone

from django_jobs import Fail
from django_jobs.api import registry
from django_jobs.models import Job
from django_jobs.testing import run_jobs
from tests.apps.drivers import jobs
from tests.drivers.helpers import SMALL, marks
from tests.support import manage

pytestmark = pytest.mark.django_db


def finished(result, **options):
    run_jobs(raise_errors=False, **options)
    result.refresh()
    return result


def test_a_task_is_a_job_with_a_result(tasks, heard):
    result = tasks.add.enqueue(1, b=2)
    assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
    assert tasks.add.get_result(result.id) == result
    row = Job.objects.get(pk=result.id)
    assert (row.name, row.shown_arguments) == (tasks.add.module_path, {"a": 1, "b": 2})

    finished(result)

    assert (result.status, result.return_value, result.attempts) == ("SUCCESSFUL", 3, 1)
    assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at
    assert heard == ["enqueued READY", "started RUNNING", "finished SUCCESSFUL"]


def test_a_task_shows_in_the_admin(tasks, admin_client):
    result = finished(tasks.broken.enqueue(password="hunter2"))

    page = admin_client.get(reverse("admin:django_jobs_job_change", args=[result.id])).text

    assert "tasks.broken" in page and "ValueError" in page and "hunter2" not in page


def test_a_rollback_takes_the_task_with_it(tasks):
    with suppress(KeyError), transaction.atomic():
        tasks.add.enqueue(1)
        raise KeyError

    assert not Job.objects.exists()


def test_priority_queue_and_run_after(tasks):
    later = timezone.now() + timedelta(hours=1)
    delayed = tasks.mark.using(run_after=later, priority=99, queue_name="other").enqueue("delayed")
    tasks.mark.using(priority=0).enqueue("lowered")
    tasks.mark.enqueue("declared")

    run_jobs()

    assert marks() == ["declared", "lowered"]
    rows = Job.objects.order_by("pk")
    assert [row.queue_name for row in rows] == ["other", "mail", "mail"]
    assert rows[0].run_after == later
    assert tasks.mark.get_result(delayed.id).task == delayed.task


def test_routes_beat_the_decorator_and_using_beats_routes(tasks, settings):
    settings.DJANGO_JOBS = {"ROUTES": {"tests.apps.tasked.*": "routed"}}

    tasks.mark.enqueue("")
    tasks.mark.using(queue_name="chosen").enqueue("")

    assert [row.queue_name for row in Job.objects.order_by("pk")] == ["routed", "chosen"]


def test_the_context_describes_the_running_task(tasks):
    result = finished(tasks.introspect.using(priority=7).enqueue("text"))

    assert result.return_value == [result.id, "RUNNING", 1, ["text"], 7]


def test_async_tasks_and_the_async_api(tasks, heard):
    good = async_to_sync(tasks.count_marks.aenqueue)()
    bad = finished(tasks.count_marks.enqueue(fail=True))

    assert async_to_sync(tasks.count_marks.aget_result)(good.id).return_value == [1, 0]
    assert bad.errors[0].exception_class is KeyError
    assert heard[3::2] == ["finished SUCCESSFUL", "finished FAILED"]


def test_values_are_normalised_as_django_does_it(tasks):
    assert finished(tasks.echo.enqueue((1, b"a", {"$": "\0"}))).return_value == [
        1,
        "a",
        {"$": "\0"},
    ]
    with pytest.raises(TypeError, match="Unsupported type"):
        tasks.echo.enqueue(date(2027, 1, 1))
    with pytest.raises(TypeError, match="missing a required argument"):
        tasks.introspect.enqueue()


def test_a_result_that_is_not_json_is_a_type_error_and_is_not_retried(tasks, heard):
    result = finished(tasks.returns_a_set.enqueue(), scheduled=True)

    assert (result.status, result.attempts, heard[-1]) == ("FAILED", 1, "finished FAILED")
    assert [error.exception_class for error in result.errors] == [TypeError]
    assert "not JSON" in result.errors[0].traceback


def test_a_task_gets_one_attempt_whatever_the_projects_defaults(tasks, heard, settings):
    settings.DJANGO_JOBS = {"DEFAULTS": {"max_attempts": 5}}

    result = finished(tasks.broken.enqueue(), scheduled=True)

    assert (result.status, result.attempts, heard[-1]) == ("FAILED", 1, "finished FAILED")
    assert [error.exception_class for error in result.errors] == [ValueError]
    assert "in broken" in result.errors[0].traceback

    Job.objects.retry()
    result.refresh()
    assert (result.status, result.attempts, result.finished_at) == ("READY", 0, None)


def test_a_cancelled_task_has_failed_with_the_reason(tasks):
    result = tasks.add.enqueue(1)
    Job.objects.cancel()

    result.refresh()

    assert (result.status, result.attempts, result.errors[0].exception_class) == ("FAILED", 0, Fail)
    assert "Cancelled" in result.errors[0].traceback


def test_an_id_that_is_no_tasks_has_no_result(tasks):
    for result_id in ("", "abc", "-1", "9" * 40, None, str(jobs.mark.enqueue("").pk)):
        with pytest.raises(TaskResultDoesNotExist):
            tasks.add.get_result(result_id)
    with pytest.raises(TaskResultMismatch):
        tasks.add.get_result(tasks.echo.enqueue(1).id)


def test_a_receiver_that_raises_does_not_fail_the_task(tasks):
    def receiver(**kwargs):
        raise KeyError

    task_finished.connect(receiver)
    try:
        assert finished(tasks.add.enqueue(1)).status == "SUCCESSFUL"
    finally:
        task_finished.disconnect(receiver)


def test_a_receiver_that_refreshes_its_result_sees_it_finished(tasks):
    seen = []

    def receiver(task_result, **kwargs):
        task_result.refresh()
        again = task_result.task.get_result(task_result.id)
        seen.append((task_result.status, again.is_finished, len(again.errors), again.attempts))

    task_finished.connect(receiver)
    try:
        finished(tasks.add.enqueue(1))
        finished(tasks.count_marks.enqueue(fail=True))
    finally:
        task_finished.disconnect(receiver)

    assert seen == [("SUCCESSFUL", True, 0, 1), ("FAILED", True, 1, 1)]


def test_a_decorator_may_supply_arguments(tasks, admin_client):
    result = finished(tasks.decorated.enqueue("text"))

    assert result.return_value == ["client", "text"]
    page = admin_client.get(reverse("admin:django_jobs_job_change", args=[result.id]))
    assert page.status_code == 200


def test_an_annotation_may_name_what_is_not_imported(tasks):
    names = {"__name__": tasks.__name__}
    exec("def as_task(value: Missing): ...", names)

    task(names["as_task"]).enqueue(1)

    assert run_jobs() == 1


@pytest.mark.django_db(transaction=True)
def test_the_sync_driver_keeps_the_signals_in_order(tasks, heard, settings):
    settings.DJANGO_JOBS = {"DRIVER": "sync"}

    assert tasks.add.enqueue(1, 2).return_value == 3
    assert heard == ["enqueued READY", "started RUNNING", "finished SUCCESSFUL"]


@pytest.mark.django_db(transaction=True)
def test_a_worker_finds_an_apps_tasks(tasks, settings):
    good = [tasks.add.enqueue(1, 2), tasks.count_marks.enqueue()]
    good.append(tasks.elsewhere.using(backend="default").enqueue())
    crashed = tasks.exits.enqueue()

    manage("runworker", *SMALL, "--burst", settings={"TASKS": settings.TASKS})

    for result in (*good, crashed):
        result.refresh()
    assert (crashed.status, crashed.errors[0].exception_class) == ("FAILED", Fail)
    assert [result.return_value for result in good] == [3, [1, 0], "ran"]


@pytest.mark.once
@pytest.mark.django_db(transaction=True)
def test_a_permanent_failure_sends_one_mail(tasks, settings, smtp_server):
    tasks.broken.enqueue(password="hunter2")

    options = {"TASKS": settings.TASKS} | smtp_server.settings
    worker = manage("runworker", *SMALL, "--burst", settings=options)

    (mail,) = smtp_server.messages
    assert "tasks.broken" in mail["Subject"]
    assert "hunter2" not in worker.stdout + worker.stderr


def test_django_still_reports_the_failures_of_other_backends(tasks, caplog):
    finished(tasks.broken.enqueue())
    tasks.broken.using(backend="immediate").enqueue()

    levels = [r.levelname for r in caplog.records if "state=FAILED" in r.getMessage()]
    assert levels == ["WARNING", "ERROR"]


def test_a_task_with_attempts_is_ready_between_them_and_finishes_once(with_options, heard):
    result = finished(with_options.third_time.enqueue())
    assert (result.status, result.attempts, len(result.errors)) == ("READY", 1, 1)

    finished(result, scheduled=True)

    assert (result.return_value, result.attempts, len(result.errors)) == (2, 3, 2)
    assert result.started_at < result.last_attempted_at
    assert heard == ["enqueued READY", *["started RUNNING"] * 3, "finished SUCCESSFUL"]


def test_options_survive_using_and_pickling_and_imply_no_retries(with_options):
    task = pickle.loads(pickle.dumps(with_options.only_a_timeout.using(priority=1)))
    results = [task.enqueue(), task.enqueue()]
    run_jobs()

    options = registry.get(task.module_path).options
    assert (options.timeout, options.max_attempts) == (30, 1)
    assert Job.objects.filter(pk__in=[r.id for r in results], state="done").count() == 1


def test_a_snooze_is_no_finish_and_an_atomic_task_finishes_at_its_commit(with_options, heard):
    assert finished(with_options.snoozes.enqueue()).status == "READY"
    assert heard[-1] == "started RUNNING"

    finished(with_options.atomic_mark.enqueue())
    assert heard[-1] == "finished SUCCESSFUL"


def plain():
    pass


def test_a_bad_option_is_refused_where_the_task_is_defined(tasks):
    with pytest.raises(InvalidTask, match="plain: max_attempts must be a whole number"):
        task(max_attempts=0)(plain)
    with pytest.raises(TypeError, match="max_atempts"):
        task(max_atempts=2)(plain)
