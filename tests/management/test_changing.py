import io

import pytest
from django.core.management import CommandError

from django_jobs import batch, enqueue_many
from django_jobs.db import clock
from django_jobs.models import Job, State
from django_jobs.testing import run_jobs
from tests.apps.ops.helpers import jobs, jobs_json, make
from tests.apps.ops.jobs import give_up, succeed

pytestmark = pytest.mark.django_db


@pytest.fixture
def type_in(monkeypatch):
    return lambda text: monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode()))
    )


def states():
    return list(Job.objects.order_by("pk").values_list("state", flat=True))


@pytest.mark.once
@pytest.mark.parametrize("text", ['["é"]', '"é"', '{"value": "é"}', "-"])
def test_enqueue_takes_arguments_in_any_shape(text, type_in):
    type_in('\ufeff["é"]\r\n')
    row_id = jobs_json("enqueue", f" {succeed.name} ", text)["id"]
    run_jobs()
    assert Job.objects.get(pk=row_id).result == "é"


def test_enqueue_takes_a_queue_a_priority_and_a_delay():
    jobs("enqueue", succeed.name, "--queue", "Slow", "--priority", "-5", "--delay", "2 h")
    row = Job.objects.get()
    assert (row.queue_name, row.priority, row.state) == ("slow", -5, "scheduled")
    assert row.run_after > clock.after(7100)


@pytest.mark.once
@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["enqueue", "tests.apps.ops.jobs.suceed"], f'Did you mean "{succeed.name}"'),
        (["enqueue", "os.system", '["true"]'], "no job called"),
        (["enqueue", succeed.name, "{'value': 1}"], "not JSON"),
        (["enqueue", succeed.name, '{"valu": 1}'], "unexpected keyword argument 'valu'"),
        (["enqueue", succeed.name, "--priority=500"], "100"),
        (["retry", "1-5"], "expected a job's id"),
        (["retry", ""], "expected a job's id"),
        (["retry", "9" * 30], "expected a job's id"),
        (["retry", "all", "5"], "not both"),
        (["cancel", "all", "--name", " "], "expected a name"),
        (["list", "--state", "faild"], 'Did you mean "failed"'),
        (["flush", "--state", "queued"], "has not ended"),
        (["flush", "--older-than", "30", "-y"], "like 30d or 30s"),
        (["flush", "--older-than", "1.5", "-y"], "like 1.5d or 1.5s"),
        (["retry", "all", "--name", "suceed"], 'Did you mean "succeed"'),
        (["pause", "a/b"], "queue's name"),
        (["resume", "defualt"], 'Did you mean "default"'),
        (["show", "#404"], "There is no job 404"),
    ],
)
def test_bad_input_is_named(args, message):
    with pytest.raises(CommandError, match=message):
        jobs(*args)
    assert not Job.objects.exists()


@pytest.mark.parametrize("form", [["{0}", "{1}"], ["#{0},", "#{1}"], [" {0}, {1},{1}\n"], ["ALL "]])
def test_retry_takes_ids_as_people_type_them(form):
    ids = [make("failed").pk, make("failed").pk]
    assert jobs("retry", *(word.format(*ids) for word in form)) == "Retried 2 jobs.\n"
    assert states() == ["queued", "queued"]


def test_retry_does_what_it_can_and_names_the_rest():
    cancelled, done = make("cancelled"), make("done")
    with pytest.raises(CommandError) as raised:
        jobs("retry", cancelled.pk, done.pk, done.pk + 1)
    assert str(raised.value).splitlines() == [
        f"Job {done.pk} is done, so it cannot be retried.",
        f"There is no job {done.pk + 1}.",
    ]
    assert states() == ["queued", "done"]


def test_retry_all_obeys_its_filters_and_revives_no_cancelled_job():
    make("cancelled", cause="Down")
    make("failed", "mail", cause="Down")
    make("failed", cause="Down", name="shop.jobs.not_succeed")
    make("failed", cause="Other")
    enqueue_many([succeed.prepare()] * 1100)
    Job.objects.filter(state="queued").update(state="failed", cause="Down")
    filters = ("--queue", "Default", "--name", "succeed", "--cause", "down")
    assert jobs_json("retry", "all", *filters) == {"retried": 1100}
    assert states()[:5] == ["cancelled", "failed", "failed", "failed", "queued"]


def test_a_name_is_known_from_the_code_or_from_a_row():
    make("failed", name="shop.jobs.removed")
    assert jobs_json("retry", "all", "--name", "Give_Up") == {"retried": 0}
    assert jobs_json("retry", "all", "--name", "removed") == {"retried": 1}


def test_a_terminal_gets_a_progress_bar(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    make("failed")
    assert jobs("retry", "all", terminal=True) == "Retried 1 job.\n"
    assert "100%" in capsys.readouterr().err


def test_cancel_asks_only_for_all(type_in):
    first, _second, _done = make(), make(), make("done")
    jobs("cancel", first.pk)
    type_in("")
    with pytest.raises(CommandError, match="Nothing was cancelled"):
        jobs("cancel", "all")
    assert states() == ["cancelled", "queued", "done"]
    assert jobs_json("cancel", "all", "--yes") == {"cancelled": 1}


def test_flush_asks_first_and_removes_only_ended_jobs(type_in):
    for state in State.values:
        make(state)
    type_in("no\n")
    with pytest.raises(CommandError, match="Nothing was deleted"):
        jobs("flush")
    type_in(" Yes\n")
    assert "3 jobs (1 cancelled, 1 done, 1 failed) will be deleted" in jobs("flush")
    assert states() == ["scheduled", "blocked", "queued", "running"]


def test_flush_spares_what_was_retried_or_ended_during_the_question(monkeypatch):
    failed, waiting = make("failed"), make()

    class Slow:
        def readline(self):
            failed.retry()
            waiting.cancel()
            return "y"

    monkeypatch.setattr("sys.stdin", Slow())
    assert "Deleted 0 jobs" in jobs("flush")
    assert states() == ["queued", "cancelled"]


def test_flush_by_state_and_age():
    make("failed", age=9e5), make("done", age=9e5), make("done", age=60)
    assert jobs_json("flush", "--state=DONE,canceled", "--older-than=2d", "-y") == {"deleted": 1}
    assert states() == ["failed", "done"]


def test_flushing_ended_members_does_not_strand_their_batch():
    calls = [succeed.prepare(), give_up.prepare(), succeed.using(run_after=60).prepare()]
    row = batch(calls, allow_failures=True).enqueue()
    run_jobs(raise_errors=False)
    jobs("flush", "--noinput")
    run_jobs(scheduled=True)
    row.refresh_from_db()
    assert row.finished_at and row.pending == 0
