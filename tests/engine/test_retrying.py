import pytest
from django.utils import timezone

from django_jobs import Retry, Snooze, job
from tests.apps.hooked import jobs
from tests.middleware.support import run

pytestmark = [pytest.mark.django_db, pytest.mark.once]


def delay_of(row):
    return round((row.run_after - timezone.now()).total_seconds(), -1)


@pytest.mark.parametrize(
    ("what", "state"), [("connection", "scheduled"), ("value", "failed"), ("reset", "failed")]
)
def test_retry_on_names_what_is_retried_and_give_up_on_wins(what, state):
    row = run(jobs.choosy.enqueue(what))
    assert (row.state, row.attempts) == (state, 1)


def test_retry_on_may_be_a_default(settings):
    settings.DJANGO_JOBS = {"DEFAULTS": {"retry_on": [ConnectionError]}}
    rows = [jobs.plain.enqueue("connection"), jobs.plain.enqueue("value")]
    assert [run(row).state for row in rows] == ["scheduled", "failed"]


def test_retry_uses_an_attempt_and_shows_its_cause():
    row = run(jobs.choosy.enqueue("retry"))
    assert (row.state, row.attempts, delay_of(row)) == ("scheduled", 1, 300)
    row = run(row, scheduled=True)
    assert (row.state, row.attempts, row.last_error) == ("failed", 2, "ValueError: too early")
    assert row.history.last().exception_path == "builtins.ValueError"


def test_retry_without_a_delay_follows_the_backoff_and_zero_means_now():
    assert delay_of(run(jobs.choosy.enqueue("retry as usual"))) == 30
    assert run(jobs.choosy.enqueue("retry at once")).attempts == 2


def test_a_bad_delay_is_refused():
    with pytest.raises(TypeError, match=r"Retry\(after\) must be a number of seconds"):
        Retry(after="60")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retry_on": "ConnectionError"}, "exception classes"),
        ({"fair_by": "tenant_id"}, 'Write "{tenant_id}"'),
        ({"fair_by": "{tenant}"}, 'Did you mean "tenant_id"'),
        ({"on_end": print}, "Decorate it with @job"),
    ],
)
def test_a_bad_option_is_refused_where_the_job_is_defined(options, message):
    def export(tenant_id):
        pass

    with pytest.raises((TypeError, ValueError), match=message):
        job(**options)(export)


@pytest.mark.parametrize("kind", [Retry, Snooze])
def test_celerys_countdown_is_answered_with_after(kind):
    with pytest.raises(TypeError, match='Did you mean "after"'):
        kind(countdown=5)
