"""Who pays when a process or a whole worker dies."""

import pytest

from django_jobs import enqueue_many
from django_jobs.db import clock
from django_jobs.engine import liveness
from django_jobs.models import Job, Worker
from django_jobs.store import claims, crashes
from django_jobs.testing import run_jobs
from tests.apps.worker import jobs, mischief
from tests.apps.worker.stage import cue, notes
from tests.support import wait_for
from tests.worker.watching import SLOW, fresh, let_pass, reaches, started


def die_holding_everything(after_claim=lambda claimed_jobs: None):
    long_ago = clock.after(-60)
    dead = Worker.objects.create(name="gone:1", started_at=long_ago, heartbeat_at=long_ago)
    cursor = claims.QueueCursor()
    cursor.poll()
    after_claim(cursor.claim(100, claims.new_claim(), dead.pk))
    liveness.rescue(clock.after(-liveness.DEAD_AFTER))


@pytest.mark.django_db
def test_no_job_fails_while_its_worker_died_with_other_suspects():
    rows = [jobs.quick.enqueue(), mischief.twice_at_most.enqueue()]
    for _ in range(8):
        die_holding_everything()
    assert [(fresh(row).state, row.attempts) for row in rows] == [("queued", 2), ("queued", 0)]


@pytest.mark.django_db
def test_the_only_suspect_fails_after_its_attempts_and_its_new_neighbours_never_do():
    culprit = mischief.kill_the_worker.enqueue()
    for _ in range(5):
        assert fresh(culprit).state == "queued"
        neighbour = mischief.twice_at_most.enqueue()
        die_holding_everything()
        assert fresh(neighbour).state == "queued"
        run_by_another_worker = Job.objects.filter(pk=neighbour.pk)
        run_by_another_worker.delete()
    assert (fresh(culprit).state, culprit.attempts, culprit.cause) == ("failed", 5, "Worker lost")


@pytest.mark.django_db
@pytest.mark.parametrize(("had_started", "state"), [(False, "cancelled"), (True, "done")])
def test_a_job_that_waited_in_a_dead_worker_still_expires(had_started, state):
    row = mischief.expiring.enqueue()
    Job.objects.update(run_after=clock.after(-19))
    die_holding_everything(lambda claimed: crashes.note_started(claimed if had_started else []))
    run_jobs()
    assert fresh(row).state == state


@pytest.mark.once
def test_a_worker_runs_one_suspect_at_a_time_and_other_jobs_beside_it(start):
    first, second = jobs.hold.enqueue("first"), jobs.hold.enqueue("second")
    Job.objects.update(crashes=crashes.SUSPECT_FROM)
    start("--threads", "3")
    began = started(first).at
    reaches("done", jobs.quick.enqueue())
    let_pass(1, began)
    assert not notes("start", second)
    cue("first")
    assert started(second).at > notes("end", first)[0].at


@pytest.mark.once
def test_a_crashed_job_goes_behind_the_others_and_backs_off_from_its_second_crash(start):
    crasher = mischief.crash_the_process.enqueue()
    enqueue_many(jobs.quick.prepare() for _ in range(3))
    start()
    wait_for(lambda: fresh(crasher).crashes == 2, SLOW)
    assert [note.id == crasher.id for note in notes("start")] == [True, False, False, False, True]
    assert crasher.state == "scheduled"
    assert crasher.run_after > clock.after(30)
