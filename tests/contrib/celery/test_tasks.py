import asyncio
import logging
import threading
import time
from contextlib import nullcontext
from datetime import timedelta

import pytest
from celery import Celery, _state, group
from celery.app.routes import MapRoute
from celery.exceptions import NotRegistered, Reject, SoftTimeLimitExceeded, TimeLimitExceeded
from celery.result import allow_join_result, assert_will_not_block, denied_join_result
from django.core import checks
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone, translation
from kombu.exceptions import ContentDisallowed

from django_jobs import PayloadError, enqueue
from django_jobs.api import registry
from django_jobs.contrib.celery.running import soft_limit
from django_jobs.models import Alert, Job, Schedule
from django_jobs.scheduler import controls
from django_jobs.testing import run_jobs
from tests.apps.ops.jobs import succeed
from tests.contrib.celery import tasks
from tests.contrib.celery.tasks import echo, flaky

pytestmark = pytest.mark.usefixtures("app")


def test_a_task_is_a_job_of_its_name_that_commits_with_the_transaction():
    with transaction.atomic():
        echo.delay("never")
        transaction.set_rollback(True)
    result = echo.delay({"a": [1]}, "hunter22")

    row = Job.objects.get()
    assert (row.name, row.queue_name) == ("celery_tests.echo", "celery")
    assert row.shown_arguments == {"value": {"a": [1]}, "password": "********"}
    assert run_jobs() == 1 and result.get() == {"a": [1]}


@pytest.mark.once
def test_a_pickled_argument_arrives_as_it_is_and_its_secret_is_masked():
    tasks.sign_in.delay(tasks.Login("ada", "hunter22"))
    run_jobs(raise_errors=False)

    row = Job.objects.get()
    assert row.shown_arguments == {"login": {"user": "ada", "password": "********"}}
    assert row.last_error == "PermissionError: ******** is wrong for Login"


@pytest.mark.once
def test_arguments_that_the_caller_hides_are_not_shown():
    result = echo.apply_async(["4111-1111"], argsrepr="(card)")

    assert "4111" not in Job.objects.get().payload
    assert run_jobs() == 1 and result.get() == "4111-1111"


@pytest.mark.once
def test_a_large_message_is_shown_in_part_and_one_over_the_limit_is_refused():
    result = echo.delay("x" * 500_000)
    assert len(Job.objects.get().args[0]) == 2000
    assert run_jobs() == 1 and len(result.get()) == 500_000

    with pytest.raises(PayloadError, match="MAX_PAYLOAD"):
        echo.delay("x" * 2_000_000)


@pytest.mark.once
def test_a_type_that_is_not_accepted_fails_without_being_read(app, monkeypatch):
    from django_jobs.contrib.celery import process

    monkeypatch.setitem(app.conf, "accept_content", ["json"])
    process.tracer.cache_clear()
    result = echo.apply_async([1], serializer="pickle")

    with pytest.raises(ContentDisallowed):
        run_jobs()
    process.tracer.cache_clear()
    assert result.state == "FAILURE"


def test_retries_are_the_history_of_one_job_with_one_alert(caplog):
    result = flaky.delay(countdown=60, queue="slow")
    run_jobs(raise_errors=False)
    row = Job.objects.get()
    assert (row.state, row.queue_name, result.state) == ("scheduled", "slow", "RETRY")
    assert row.run_after > timezone.now() + timedelta(seconds=30)
    assert row.last_error == "ConnectionError: try 0" and not Alert.objects.exists()

    run_jobs(scheduled=True, raise_errors=False)

    assert Job.objects.get().state == "failed" and Alert.objects.count() == 1
    assert [(a.number, a.error[-1]) for a in row.history.all()] == [(1, "0"), (2, "1"), (3, "2")]
    assert [r.levelname for r in caplog.records if r.levelno > 20] == [
        "WARNING",
        "WARNING",
        "ERROR",
    ]


def test_a_retry_by_hand_has_all_of_its_retries_again():
    flaky.delay(countdown=0)
    assert run_jobs(raise_errors=False) == 3

    assert Job.objects.get().retry()

    assert run_jobs(raise_errors=False) == 3


@pytest.mark.once
def test_a_retry_that_is_not_raised_is_a_job_of_its_own():
    tasks.goes_on.delay()

    assert run_jobs() == 2 == Job.objects.filter(state="done").count()


@pytest.mark.once
def test_the_projects_defaults_and_the_callers_language_do_not_apply(settings):
    settings.DJANGO_JOBS = {"DEFAULTS": {"max_attempts": 9, "timeout": 5, "atomic": True}}
    with translation.override("de"):
        result = tasks.language.delay()

    options = registry.options_of("celery_tests.language")
    assert (options.max_attempts, options.timeout, options.atomic) == (1, None, False)
    assert run_jobs() == 1 and result.get() == settings.LANGUAGE_CODE


@pytest.mark.once
def test_a_rejection_fails_the_task_unless_it_asks_to_be_requeued():
    result = tasks.rejects.delay(False)
    with pytest.raises(Reject):
        run_jobs()
    assert result.state == "FAILURE"

    tasks.rejects.delay(True)
    with pytest.raises(RuntimeError, match="Jobs keep coming"):
        run_jobs(max_follow_ups=1)


@pytest.mark.once
def test_options_choose_the_queue_the_priority_and_the_time(settings):
    eta = timezone.now() + timedelta(hours=1)
    echo.apply_async(queue="Reports", priority=7, eta=eta)
    echo.apply_async(exchange="topics", routing_key="feed.rss", exchange_type="topic")
    settings.DJANGO_JOBS = {"ROUTES": {"celery_tests.*": "routed"}}
    echo.delay()

    first, second, third = Job.objects.order_by("pk")
    assert (first.queue_name, first.priority, first.run_after) == ("reports", 7, eta)
    assert (second.queue_name, third.queue_name) == ("feeds", "routed")


@pytest.mark.once
def test_priorities_that_were_set_up_for_redis_keep_their_direction(app):
    options = {"queue_order_strategy": "priority"}
    with app.connection_for_write(transport_options=options) as connection:
        echo.apply_async(priority=7, connection=connection)

    assert Job.objects.get().priority == -7


def test_revoke_cancels_a_waiting_task_and_tells_its_result():
    results = group(echo.s(n) for n in range(2)).delay()
    other = echo.delay()

    results.revoke()

    rows = Job.objects.filter(name=echo.name).order_by("pk")
    assert [row.state for row in rows] == ["cancelled", "cancelled", "queued"]
    assert [result.state for result in (*results.results, other)] == [
        "REVOKED",
        "REVOKED",
        "PENDING",
    ]


@pytest.mark.once
@pytest.mark.parametrize("terminate", [False, True])
def test_revoke_stops_a_running_task_only_if_told_to_terminate(terminate):
    result = echo.delay()
    Job.objects.update(state="running", claim=1, attempts=1)

    result.revoke(terminate=terminate, wait=True, timeout=0.01)

    assert bool(Job.objects.get().stop_request) is terminate
    assert result.state == ("REVOKED" if terminate else "PENDING")


@pytest.mark.parametrize("around", [nullcontext, transaction.atomic])
def test_a_task_that_was_revoked_before_it_was_sent_never_runs(transactional_db, around):
    signature = echo.s(1)
    result = signature.freeze()
    result.revoke()

    with around():
        signature.delay()
    run_jobs()

    assert Job.objects.get(name=echo.name).state == "cancelled" and result.state == "REVOKED"


def test_a_plain_delay_takes_no_more_queries_than_a_job(django_assert_num_queries):
    echo.delay()
    with CaptureQueriesContext(connection) as of_a_job:
        succeed.enqueue()
    with django_assert_num_queries(len(of_a_job)):
        echo.delay()


def test_a_later_link_that_was_revoked_never_runs():
    result = (echo.s(1) | echo.s()).delay()

    result.revoke()
    run_jobs()

    rows = Job.objects.filter(name=echo.name).order_by("pk")
    assert [row.state for row in rows] == ["done", "cancelled"] and result.state == "REVOKED"


@pytest.mark.parametrize("end", ["cancel", "delete"])
def test_ending_its_job_by_hand_reaches_the_result_backend(end):
    result = echo.delay()

    getattr(Job.objects.get(), end)()
    run_jobs()

    assert result.state == "REVOKED"


@pytest.mark.once
@pytest.mark.parametrize(
    "send",
    [lambda: echo.delay(), lambda: (echo.s() | echo.s())(), lambda: group(echo.s(), echo.s())()],
    ids=["task", "chain", "group"],
)
def test_get_inside_the_transaction_that_holds_the_task_says_so(send):
    with pytest.raises(RuntimeError, match="transaction that is still open"):
        send().get(timeout=5)


@pytest.mark.once
def test_what_cannot_work_says_so(app):
    with pytest.raises(NotImplementedError, match='answer "active"'):
        app.control.inspect().active()
    with pytest.raises(NotImplementedError, match="jobs cancel"):
        app.control.purge()
    with pytest.raises(NotImplementedError, match="broadcast"):
        echo.apply_async(queue="everyone")
    with pytest.raises(ImproperlyConfigured, match="would be lost"):
        echo.apply_async(exchange="topics", routing_key="other", exchange_type="topic")
    with pytest.raises(TypeError, match="not a Celery task"):
        app.send_task(succeed.name)
    assert not Job.objects.exists()


@pytest.mark.once
def test_rpc_results_are_refused():
    other = Celery(broker="django-jobs://", backend="rpc://", fixups=[], set_as_current=False)
    try:
        assert "django_jobs.E061" in [each.id for each in checks.run_checks(tags=["django_jobs"])]
        with pytest.raises(ImproperlyConfigured, match="rpc://"):
            other.task(name="celery_tests.rpc", shared=False)(echo.run).delay()
    finally:
        _state._deregister_app(other)


@pytest.mark.once
def test_a_passive_declare_gives_the_length_of_the_queue(app):
    echo.delay(), echo.delay()

    with app.connection_for_write() as connection:
        assert connection.default_channel.queue_declare("celery", passive=True).message_count == 2


@pytest.mark.once
def test_a_task_that_this_process_lacks_is_stored_for_a_worker_that_has_it(app):
    app.send_task("elsewhere.tasks.work", [1], countdown=60)

    assert Job.objects.get(name="elsewhere.tasks.work").state == "scheduled"


@pytest.mark.once
def test_a_task_can_be_enqueued_by_name_like_any_job():
    row = enqueue("celery_tests.flaky", countdown=0)

    assert run_jobs(raise_errors=False) == 3 == row.history.count()


@pytest.mark.once
def test_a_schedule_routes_a_task_and_checks_its_arguments(app, monkeypatch):
    assert enqueue(echo.name).queue_name == "celery"
    monkeypatch.setattr(app.amqp.router, "routes", [MapRoute({echo.name: "feeds"})])

    Schedule.objects.set("echo", echo.name, every=60)

    assert controls.run_now("echo").queue_name == "feeds"
    with pytest.raises(ValidationError, match="missing a required argument: 'login'"):
        Schedule.objects.set("sign-in", tasks.sign_in.name, every=60)


@pytest.mark.once
def test_an_async_view_can_send_a_task(transactional_db):
    async def view():
        return echo.delay(1)

    result = asyncio.run(view())

    assert run_jobs() == 1 and result.get() == 1


@pytest.mark.once
def test_a_soft_limit_also_interrupts_a_thread():
    caught = []

    def work():
        try:
            with soft_limit(0.01):
                while True:
                    time.sleep(0.001)
        except SoftTimeLimitExceeded as error:
            caught.append(error)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join(30)
    assert caught


@pytest.mark.parametrize(("end", "state"), [("run", "FAILURE"), ("cancel", "REVOKED")])
def test_the_end_of_a_task_that_no_worker_has_reaches_the_result_backend(app, end, state):
    result = app.send_task("elsewhere.tasks.work", [1])
    if end == "cancel":
        Job.objects.cancel()

    run_jobs(raise_errors=False)

    assert result.state == state
    assert isinstance(result.result, NotRegistered) is (end == "run")
    assert Alert.objects.count() == (end == "run")


@pytest.mark.once
def test_an_error_in_throws_is_a_failure_to_celery_and_alerts_nobody(caplog):
    result = tasks.looks_up.delay("hunter22")

    assert run_jobs() == 1 and isinstance(result.result, KeyError)
    assert Job.objects.get().get_result() == "KeyError: '********'"
    assert not Alert.objects.exists() and all(r.levelno <= logging.INFO for r in caplog.records)

    tasks.looks_up.delay("hunter22", is_expected=False)
    run_jobs(raise_errors=False)
    assert Alert.objects.count() == 1


@pytest.mark.once
def test_the_tracers_own_lines_show_no_secret(caplog):
    from django_jobs.contrib.celery import process

    caplog.set_level(logging.INFO)
    # The tracer reads the level when it is built.
    process.tracer.cache_clear()
    result = echo.delay(1, password="hunter22")
    run_jobs()

    assert result.get() == 1 and "hunter22" not in str([vars(r) for r in caplog.records])


@pytest.mark.once
@pytest.mark.parametrize(("rows", "compression"), [(1, None), (10, "gzip")])
def test_what_is_shown_of_a_message_never_makes_it_too_large(rows, compression):
    value = [["x" * 3000] * 200] * rows

    result = echo.apply_async([value], compression=compression)

    assert run_jobs() == 1 and result.get() == value


@pytest.mark.once
@pytest.mark.parametrize("retries", [False, True])
def test_a_task_that_swallows_its_time_limit_still_fails(retries):
    result = (tasks.swallows.s(retries) | echo.s()).delay()

    run_jobs(raise_errors=False)

    assert isinstance(result.parent.result, TimeLimitExceeded) and result.state == "FAILURE"
    assert Job.objects.get(name__startswith="celery_tests").cause == "Timed out"


@pytest.mark.once
def test_a_task_in_another_thread_does_not_forbid_a_chord_to_gather_its_results():
    run_jobs()
    other_task = denied_join_result()

    with denied_join_result():
        with allow_join_result():
            (thread := threading.Thread(target=other_task.__enter__)).start()
            thread.join()
            assert_will_not_block()
        with pytest.raises(RuntimeError, match="Never call"):
            assert_will_not_block()


def test_retries_are_numbered_in_the_log_and_the_alert(caplog):
    flaky.delay(countdown=0)
    run_jobs(raise_errors=False)

    lines = [r for r in caplog.records if r.name == "django_jobs" and r.levelno > logging.INFO]
    assert [line.attempt for line in lines] == [1, 2, 3] and "on attempt 2" in caplog.text
    assert Alert.objects.get().attempts == 3


def test_a_chords_poll_is_no_failure_however_often_it_asks(app, caplog):
    member = app.AsyncResult("member")
    app.tasks["celery.chord_unlock"].delay("group", echo.s(), 60, result=[member.as_tuple()])
    Job.objects.update(snoozes=1000)
    run_jobs()

    row = Job.objects.get()
    assert (row.state, row.last_error, row.history.count()) == ("scheduled", "", 0)
    assert not [r for r in caplog.records if r.levelno > logging.INFO]
    app.backend.mark_as_done("member", 7)
    assert run_jobs(scheduled=True) == 2
