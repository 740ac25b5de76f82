from contextlib import contextmanager, suppress

import pytest
from django.core import checks
from django.utils import timezone, translation

from django_jobs import Snooze, current_job
from django_jobs.api.middleware import Integrations
from django_jobs.contrib import tracing
from django_jobs.testing import run_jobs
from tests.apps.hooked import jobs
from tests.apps.keys.jobs import Tenant, tenant
from tests.middleware.support import run

pytestmark = pytest.mark.once


def test_layers_nest_in_their_order_inside_the_contexts(install, seen):
    for name in ("outer", "inner"):

        @contextmanager
        def around(job, name=name):
            seen.append((name, tenant.get(), job is current_job()))
            yield
            seen.append(f"{name} ends")

        install(around=around)
    with Tenant().restore("acme"):
        jobs.coroutine.enqueue("work")
    run_jobs()
    entered = [("outer", "acme", True), ("inner", "acme", True)]
    assert seen == [*entered, "work", "inner ends", "outer ends"]


def test_an_exception_passes_through_and_cannot_be_swallowed(install, seen):
    @contextmanager
    def watch(job):
        try:
            yield
        except ValueError as error:
            seen.append(str(error))

    install(around=watch)
    install(around=lambda job: suppress(BaseException))
    row = run(jobs.plain.enqueue("value"), scheduled=True)
    assert (row.state, row.last_error) == ("failed", "ValueError: bad value")
    assert seen == ["bad value", "bad value"]


def test_an_exception_may_be_replaced(install, caplog):
    @contextmanager
    def patient(job):
        try:
            yield
        except ConnectionError:
            raise Snooze(60) from None

    install(around=patient)
    row = run(jobs.coroutine.enqueue("connection"))
    assert (row.state, row.attempts, caplog.text) == ("scheduled", 0, "")


def test_one_that_raises_first_keeps_the_job_from_running(install, seen):
    install(around=lambda job: 1 / 0)
    assert run(jobs.coroutine.enqueue("work")).cause.startswith("ZeroDivisionError")
    assert seen == []


@pytest.mark.django_db(transaction=True)
def test_one_that_raises_after_an_atomic_job_has_committed_does_not_repeat_it(
    install, seen, caplog
):
    @contextmanager
    def late(job):
        yield
        raise ValueError("late")

    install(around=late)
    assert run(jobs.atomic.enqueue(), scheduled=True).state == "done"
    assert seen == ["committed"] and "ValueError: late" in caplog.text


def test_a_frozen_exception_is_the_jobs_own_error_in_every_layer(install, seen):
    @contextmanager
    def watch(job):
        try:
            yield
        except Exception as error:
            seen.append(type(error))
            raise

    install(around=watch)
    install(around=watch)
    with translation.override("nl"):
        row = jobs.charge.enqueue()
    row = run(row)
    assert (row.state, row.attempts, row.cause) == ("failed", 1, "Declined in act")
    assert seen == [jobs.Declined] * 2


def test_on_start_is_called_once_before_the_first_job(install, seen):
    install(on_start=lambda: seen.append("start"))
    for what in ("first", "second"):
        run(jobs.plain.enqueue(what))
    assert seen == ["start", "first", "second"]


def test_on_error_hears_of_each_failed_attempt(install, seen):
    install(on_error=lambda failure: 1 / 0)
    install(on_error=seen.append)
    row = run(jobs.plain.enqueue("value"), scheduled=True)
    assert [(f.job_id, f.attempt, f.is_final) for f in seen] == [
        (row.pk, 1, False),
        (row.pk, 2, True),
    ]
    assert seen[1].message == row.last_error and type(seen[1].exception) is ValueError


def test_a_language_and_zone_are_captured_however_often_they_change(seen):
    def captured():
        return jobs.plain.prepare().payload

    usual = captured()
    for language, zone in (("nl", "Asia/Tokyo"), ("de", "Africa/Lagos")):
        with translation.override(language), timezone.override(zone):
            assert f'"{language}"' in captured() and zone in captured()
        assert captured() == usual


class Misspelt:
    def on_enque(self, call): ...


class Undecorated:
    def around(self, job):
        yield


class Asynchronous:
    async def on_start(self): ...


class HalfMisspelt:
    def on_start(self): ...

    def on_enque(self, call): ...


class WithoutCall:
    def on_enqueue(self): ...


class UndecoratedContext(Tenant):
    def restore(self, value):
        yield


class MisspeltScope:
    scope = True

    def capture(self): ...

    def restore(self, value): ...


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        ({"MIDDLEWARE": "shop.Audit"}, "Expected a list"),
        ({"MIDDLEWARE": ["no.such.Class"]}, "No module named"),
        ({"MIDDLEWARE": [print]}, "not a class"),
        ({"MIDDLEWARE": [Misspelt]}, 'Did you mean "on_enqueue"'),
        ({"MIDDLEWARE": [Undecorated]}, "@contextmanager"),
        ({"MIDDLEWARE": [Asynchronous]}, "plain def"),
        ({"MIDDLEWARE": [HalfMisspelt]}, 'Did you mean "on_enqueue"'),
        ({"MIDDLEWARE": [WithoutCall]}, "on_enqueue(self, call)"),
        ({"CONTEXTS": [UndecoratedContext]}, "@contextmanager"),
        ({"CONTEXTS": [MisspeltScope]}, 'Did you mean "scoped"'),
        ({"INTEGRATIONS": ["centry"]}, 'Did you mean "sentry"'),
        ({"INTEGRATIONS": False}, "list of names"),
    ],
)
def test_a_bad_setting_is_a_check_error_with_a_hint(settings, value, hint):
    settings.DJANGO_JOBS = value
    [error] = checks.run_checks(tags=["django_jobs"])
    assert hint in error.hint


def test_an_integration_that_breaks_harms_no_job(monkeypatch, caplog):
    class Broken(tracing.Integration):
        @contextmanager
        def attempt(self, job):
            yield
            raise AttributeError("The SDK has changed.")

    broken = [Broken()]
    monkeypatch.setattr(Integrations, "active", lambda self: broken)
    assert run(jobs.plain.enqueue()).state == "done"
    assert caplog.text.count("Jobs may be missing from Broken") == 1
