import io

import pytest
from django.core.management import CommandError, call_command

from tests.apps.flows import jobs
from tests.workflows.support import begin, go_on

pytestmark = [pytest.mark.django_db, pytest.mark.once]


def signal(*words):
    call_command("jobs", "signal", *map(str, words), stdout=(out := io.StringIO()))
    return out.getvalue()


def test_it_sends_data_to_the_awaited_name_however_that_is_typed():
    first, second = go_on(jobs.echo.enqueue()), go_on(jobs.echo.enqueue())
    assert f'Sent "go" to {first}.\n' in signal(f"{first.pk},{second.pk}", " GO ", '{"pages": 4}')
    assert go_on(first).result == go_on(second).result == [{"pages": 4}]


def test_it_says_when_the_job_waits_for_another_name():
    row = go_on(jobs.echo.enqueue())
    assert 'kept until the job waits for it. Did you mean "go"?' in signal(row.pk, "goo")


def test_it_skips_a_sleep_and_no_other_delay():
    row = begin(lambda run: run.sleep("nap", 60))
    assert "Skipped" in signal(row.pk, "--skip-sleep")
    assert go_on(row).state == "done"
    with pytest.raises(CommandError, match="is not sleeping"):
        signal(jobs.double.using(run_after=60).enqueue(1).pk, "--skip-sleep")


@pytest.mark.parametrize(
    ("words", "message"),
    [(["go"], "has ended"), (["go", "{no"], "not JSON"), ([], "either a signal's name")],
)
def test_what_cannot_be_sent_is_an_error(words, message):
    with pytest.raises(CommandError, match=message):
        signal(go_on(jobs.double.enqueue(1)).pk, *words)


def test_show_has_the_wait_and_the_signals_that_were_not_taken():
    row = go_on(jobs.echo.enqueue())
    row.signal("later")
    call_command("jobs", "show", str(row.pk), stdout=(out := io.StringIO()))
    text = " ".join(out.getvalue().split())
    assert "Now waits for the signal “go”" in text
    assert "later" in text.partition("Signals not taken")[2]
