import io
import json
import logging
import traceback
from contextlib import contextmanager

import pytest
import structlog
from pythonjsonlogger.json import JsonFormatter

from django_jobs.engine import record
from django_jobs.logs import JobFilter
from django_jobs.models import Job
from django_jobs.store import claims
from django_jobs.store.outcomes import Kind, Outcome, Report
from django_jobs.testing import run_jobs
from tests.apps.hooked import jobs
from tests.apps.hooked.models import Account
from tests.apps.keys.jobs import Tenant, tenant
from tests.middleware.support import run

pytestmark = pytest.mark.once


@pytest.fixture
def handler():
    """Writes JSON lines to `handler.stream`, with the tenant that is active as each is logged."""

    def add_tenant(line):
        line.tenant = tenant.get()
        return True

    handler = logging.StreamHandler(io.StringIO())
    handler.setLevel(logging.WARNING)
    handler.setFormatter(JsonFormatter("%(levelname)s %(message)s"))
    handler.addFilter(JobFilter())
    handler.addFilter(add_tenant)
    logging.root.addHandler(handler)
    yield handler
    logging.root.removeHandler(handler)


@pytest.fixture
def committing(django_capture_on_commit_callbacks):
    return lambda: django_capture_on_commit_callbacks(execute=True)


def lines(handler, *names):
    parsed = map(json.loads, handler.stream.getvalue().splitlines())
    return [tuple(line.get(name) for name in names) for line in parsed]


def test_a_retry_is_a_warning_and_the_end_one_error_inside_the_contexts(
    settings, handler, committing
):
    settings.DJANGO_JOBS = {"CONTEXTS": [Tenant]}
    with Tenant().restore("acme"):
        row = jobs.plain.using(queue_name="slow").enqueue("value")
    with committing():
        run(row, scheduled=True)
    assert lines(handler, "levelname", "attempt", "outcome") == [
        ("WARNING", 1, "retried"),
        ("ERROR", 2, "failed"),
    ]
    about = (row.pk, row.name, "slow", "acme")
    assert lines(handler, "job_id", "job_name", "queue", "tenant") == [about] * 2
    assert all(duration > 0 for (duration,) in lines(handler, "duration"))


def test_crashes_are_logged_alike_where_they_are_recorded(settings, handler, committing):
    settings.DJANGO_JOBS = {"CONTEXTS": [Tenant]}
    with Tenant().restore("acme"):
        row = jobs.plain.enqueue()
    for _ in range(2):
        Job.objects.run_now()
        cursor, claim = claims.QueueCursor(), claims.new_claim()
        cursor.poll()
        cursor.claim(1, claim, None)
        crash = Outcome(Kind.CRASH, "Process killed", "Its process was killed.")
        with committing():
            record.record([Report(row.pk, claim, 1, 2, crash)], "worker")
    assert lines(handler, "levelname", "job_id", "attempt", "outcome", "tenant") == [
        ("WARNING", row.pk, 1, "retried", "acme"),
        ("ERROR", row.pk, 2, "failed", "acme"),
    ]


def test_a_last_attempt_that_a_breaker_excuses_is_no_error(handler, committing):
    row = jobs.behind_breaker.enqueue()
    with committing():
        run(row, scheduled=True)
    assert run(row).state != "failed" and row.history.count() > 1
    assert set(lines(handler, "levelname")) == {("WARNING",)}


def test_a_last_attempt_that_a_breaker_does_not_excuse_is_one_error(handler, committing):
    with committing():
        run(jobs.behind_patient_breaker.enqueue())
    assert lines(handler, "levelname") == [("WARNING",), ("ERROR",)]


def test_the_filter_marks_the_projects_lines_inside_a_job_only(handler):
    row = run(jobs.coroutine.enqueue("log"))
    jobs.logger.warning("Idle.")
    assert lines(handler, "message", "job_id", "job_name", "queue", "attempt") == [
        ("Working.", row.pk, row.name, "default", 1),
        ("Idle.", None, None, None, None),
    ]


def test_structlog_shows_the_attributes_and_what_middleware_bound(handler, install):
    @contextmanager
    def bind(job):
        with structlog.contextvars.bound_contextvars(**job.meta):
            yield

    install(around=bind)
    formatter = structlog.stdlib.ProcessorFormatter(
        foreign_pre_chain=[structlog.contextvars.merge_contextvars, structlog.stdlib.ExtraAdder()],
        processors=[
            structlog.stdlib.ProcessorFormatter.remove_processors_meta,
            structlog.processors.dict_tracebacks,
            structlog.processors.JSONRenderer(),
        ],
    )
    handler.setFormatter(formatter)
    account = Account.objects.create(api_key="key-of-the-record")
    row = run(jobs.log_in.using(meta={"request_id": "r1"}).enqueue(account, "hunter22"))
    assert lines(handler, "job_id", "outcome", "request_id") == [(row.pk, "failed", "r1")]
    text = handler.stream.getvalue()
    assert "PermissionError" in text and "hunter22" not in text and account.api_key not in text


def test_the_logged_exception_holds_no_secret(caplog):
    account = Account.objects.create(api_key="key-of-the-record")
    jobs.log_in.enqueue(account, "hunter22")
    run_jobs(raise_errors=False)
    [line] = caplog.records
    _, error, frames = line.exc_info
    variables = [frame.f_locals for frame, _ in traceback.walk_tb(frames)]
    everything = repr([vars(line), error.args, vars(error), variables])
    assert "were refused" in everything
    assert "hunter22" not in everything and account.api_key not in everything
