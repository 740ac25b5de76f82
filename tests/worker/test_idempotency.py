import pytest

from django_jobs.testing import run_jobs
from tests.apps.worker import jobs
from tests.apps.worker.stage import cue, notes
from tests.support import wait_for
from tests.worker.watching import fresh, let_pass, reaches, started


def test_an_atomic_job_writes_once_however_its_attempts_end(start, points):
    process = start()
    rows = [jobs.award.enqueue(fail_first=how) for how in (None, "raise", "crash")]
    rows.append(jobs.award_in_order.enqueue())
    reaches("done", *rows)
    assert [row.attempts for row in rows] == [1, 2, 2, 1]
    assert (rows[0].result, rows[0].progress) == ("awarded", (1, 1))
    wait_for(lambda: len(notes("committed")) == 4)
    assert points() == 4

    # The commit is the end of the job, whatever its callbacks go on to do.
    raising = reaches("done", jobs.award_then.enqueue("raise"))
    process.wait_for_output(f"#{raising.id} is done, but an on_commit callback raised ValueError")
    holding = reaches("done", jobs.award_then.enqueue("hold"))
    let_pass(1, started(holding).at)
    assert not notes("end")
    cue()
    assert process.stop() == 0
    assert (points(), fresh(raising).state, raising.history.count()) == (6, "done", 0)


@pytest.mark.only_db("postgresql", "mariadb", "mysql")
def test_an_atomic_job_that_is_cancelled_as_it_ends_writes_nothing(start, points):
    start()
    row = jobs.award.enqueue(cue="go")
    started(row)
    row.cancel()
    cue()
    reaches("cancelled", row)
    assert (points(), notes("committed")) == (0, [])


@pytest.mark.once
def test_a_step_and_the_key_outlast_a_crash_and_a_manual_retry(start):
    start()
    row = reaches("failed", jobs.charge_then_crash.enqueue())
    row.retry()
    assert reaches("done", row).result == {"receipt": (1, 2)}
    assert len(notes("charge")) == 1
    assert [one.key for one in notes("key")] == [notes("key")[0].key] * 3
    reaches("done", jobs.charge_then_crash.enqueue())
    assert notes("key")[-1].key != notes("key")[0].key


def test_run_jobs_rolls_back_a_failed_atomic_attempt_too(points):
    row = jobs.award.enqueue(fail_first="raise")
    run_jobs(raise_errors=False)
    assert (fresh(row).state, row.attempts, points(), len(notes("committed"))) == ("done", 2, 1, 1)
