import json
import random
import re
from contextlib import closing

import pytest
from django.db import connection, transaction
from django.db.models import Count
from django.test.utils import CaptureQueriesContext

from django_jobs import enqueue_many
from django_jobs.models import Job, Worker
from django_jobs.store import claims
from django_jobs.store.queues import pause, resume
from tests.apps.core import jobs
from tests.apps.core.models import Note
from tests.support import manage, wait_for


def test_four_workers_run_each_of_twenty_thousand_jobs_once(worker, tmp_path):
    path = str(tmp_path / "runs")
    workers = [worker("--processes", "1", "-v", "0") for _ in range(4)]
    wait_for(lambda: Worker.objects.count() == 4, timeout=90)
    enqueue_many(
        jobs.append_line.using(queue_name=f"q{n % 3}").prepare(path, n) for n in range(20_000)
    )
    wait_for(lambda: not Job.objects.filter(finished_at=None).exists(), timeout=120)
    assert [process.stop() for process in workers] == [0] * 4
    assert sorted(map(int, (tmp_path / "runs").read_text().split())) == list(range(20_000))
    totals = Job.objects.values_list("state", "attempts").annotate(Count("id"))
    assert list(totals) == [("done", 1, 20_000)]
    assert not any(re.search(r" (WARNING|ERROR) ", process.output) for process in workers)


@pytest.mark.only_db("sqlite")
def test_a_transaction_that_reads_first_waits_for_a_busy_worker(worker):
    enqueue_many(jobs.nothing.prepare() for _ in range(20_000))
    worker("--processes", "1", "-v", "0")

    def save_like_the_admin():
        with transaction.atomic():
            number = Job.objects.filter(state="queued").count()
            Note.objects.create(number=number)
        return number == 0

    wait_for(save_like_the_admin, timeout=120)
    assert Note.objects.filter(number__gt=0, number__lt=20_000).exists()


def test_a_burst_serves_its_queues_in_strict_order_and_keeps_results(transactional_db):
    for queue_name, priority in [("low", 100), ("other", 0), ("urgent", -100), ("urgent", 0)]:
        jobs.note.using(queue_name=queue_name, priority=priority).enqueue(queue_name, priority)
    results = [n if n % 3 else None for n in range(300)] + ["%s '\0", {"$": (1,)}]
    enqueue_many(jobs.echo.using(queue_name="low").prepare(value) for value in results)
    log = manage("runworker", "--burst", "--processes", "1", "--queue", "Urgent, low").stderr
    ran = list(Note.objects.order_by("id").values_list("text", "number"))
    assert ran == [("urgent", 0), ("urgent", -100), ("low", 100)]
    echoes = Job.objects.filter(name=jobs.echo.name).order_by("id")
    assert [row.result for row in echoes] == results
    assert all(row.enqueued_at < row.started_at <= row.finished_at for row in echoes)
    assert log.count(" done in ") == 3 + len(results)


@pytest.mark.parametrize("seed", range(3))
def test_claims_of_any_size_never_pass_over_a_higher_priority(db, seed):
    dice = random.Random(seed)
    enqueue_many(
        jobs.nothing.using(queue_name=dice.choice("abcd"), priority=dice.randint(-2, 2)).prepare()
        for _ in range(150)
    )
    cursor, taken = claims.QueueCursor(), []
    while len(taken) < 150:
        if not cursor.next_jobs:
            cursor.poll()
        taken += cursor.claim(dice.choice([1, 3, 20, 64]), claims.new_claim(), None)
    ranks = [claimed[0] for claimed in taken]
    assert ranks == sorted(ranks)
    assert len({claimed.id for claimed in taken}) == 150


@pytest.mark.only_db("postgresql", "mariadb", "mysql")
def test_a_claim_keeps_no_lock_on_a_job_that_it_passes_over(transactional_db):
    held, free = jobs.nothing.enqueue(), jobs.nothing.enqueue()
    cursor = claims.QueueCursor()
    cursor.poll()
    with closing(connection.copy()) as other, other.cursor() as rival:
        is_mysql = other.vendor == "mysql"
        rival.execute("SET innodb_lock_wait_timeout = 1" if is_mysql else "SET lock_timeout = 1000")
        rival.execute("BEGIN")
        rival.execute("SELECT id FROM django_jobs_job WHERE id = %s FOR UPDATE", [held.pk])
        with transaction.atomic():
            assert [job.id for job in cursor.claim(1, claims.new_claim(), None)] == [free.pk]
            rival.execute("UPDATE django_jobs_job SET state = 'done' WHERE id = %s", [held.pk])
            assert rival.rowcount == 1


def test_a_pause_holds_for_a_worker_that_has_already_looked(db):
    jobs.nothing.enqueue()
    cursor = claims.QueueCursor()
    cursor.poll()
    pause("default")
    assert cursor.claim(1, claims.new_claim(), None) == []


@pytest.mark.only_db("postgresql")
def test_a_guess_keeps_priorities_and_pauses_and_ends_with_a_second_queue(db):
    cursor = claims.QueueCursor()
    first = jobs.nothing.enqueue()
    assert not cursor.guess()
    cursor.poll()
    urgent = jobs.nothing.using(priority=100).enqueue()

    def guessed():
        assert cursor.guess()
        return [claimed.id for claimed in cursor.claim(1, claims.new_claim(), None)]

    assert guessed() == [urgent.pk]
    pause("default")
    assert guessed() == []
    resume("default")
    assert guessed() == [first.pk]
    jobs.renamed.enqueue()
    cursor.poll()
    assert not cursor.guess()


@pytest.mark.only_db("postgresql")
def test_a_worker_prepares_statements_but_not_on_a_poolers_sessions(transactional_db, pgbouncer):
    script = (
        "from django_jobs.db import connection; from django_jobs.store import claims;"
        "connection.dedicate();"
        "cursor = claims.QueueCursor(); cursor.poll();"
        "print(len(cursor.claim(1, 1, None)), connection.run('TABLE pg_prepared_statements'))"
    )
    enqueue_many(jobs.nothing.prepare() for _ in range(2))
    assert manage("shell", "-v0", "-c", script).stdout == "1 2\n"
    assert manage("shell", "-v0", "-c", script, settings=pgbouncer.settings).stdout == "1 0\n"


@pytest.mark.only_db("postgresql")
def test_a_prepared_statement_that_runs_long_is_planned_anew(transactional_db):
    script = (
        "from django_jobs.db import connection, prepared; connection.dedicate();"
        "sql = 'SELECT prepare_time, pg_sleep(%s) FROM pg_prepared_statements';"
        "plans = [prepared.fetch('nap', sql, [nap])[0][0] for nap in (prepared.LIFE, 0)];"
        "print(plans[0] < plans[1])"
    )
    assert manage("shell", "-v0", "-c", script).stdout == "True\n"


@pytest.mark.only_db("postgresql")
def test_plans_that_were_made_for_an_empty_table_walk_the_index(transactional_db):
    script = (
        "from django_jobs.db import connection; from django_jobs.store import claims;"
        "connection.dedicate();"
        "connection.run('VACUUM ANALYZE django_jobs_job');"
        "cursor = claims.QueueCursor(['a']); cursor.poll();"
        "cursor.guess(); cursor.claim(1, 1, 1);"
        "print(connection.fetch('EXPLAIN EXECUTE poll'));"
        "print(connection.fetch('EXPLAIN EXECUTE claim(1, 1, now(), 0, 0, $$a$$, 0, 1)'))"
    )
    poll, claim = manage("shell", "-v0", "-c", script).stdout.splitlines()
    for plan in (poll, claim):
        assert "using djobs_claim" in plan
        assert not re.search("(Seq|Heap) Scan on django_jobs_job|Sort", plan), plan


def test_a_claim_that_is_cut_short_keeps_the_order_of_queues(db):
    jobs.nothing.using(queue_name="low").enqueue()
    enqueue_many(jobs.nothing.prepare("x" * 1_000_000) for _ in range(7))
    cursor, taken = claims.QueueCursor(["default", "low"]), []
    while len(taken) < 8:
        if not cursor.next_jobs:
            cursor.poll()
        taken += [claimed.queue_name for claimed in cursor.claim(99, claims.new_claim(), None)]
    assert taken == ["default"] * 7 + ["low"]


def test_a_claim_holds_a_few_megabytes_however_many_jobs_it_asks_for(db):
    enqueue_many(jobs.nothing.prepare("x" * 1_000_000) for _ in range(12))
    cursor, claimed = claims.QueueCursor(), []
    for _ in range(3):
        cursor.poll()
        claimed.append([t.id for t in cursor.claim(999, claims.new_claim(), None)])
    assert list(map(len, claimed)) == [5, 5, 2]
    assert [job_id for ids in claimed for job_id in ids] == sorted(j.pk for j in Job.objects.all())


@pytest.mark.only_db("postgresql", "mariadb", "mysql")
def test_a_claim_walks_the_index_and_sorts_nothing(db, db_name):
    enqueue_many(jobs.nothing.prepare() for _ in range(3000))
    cursor = claims.QueueCursor()
    cursor.poll()
    with CaptureQueriesContext(connection) as queries:
        cursor.claim(1000, claims.new_claim(), None)
    sql = next(query["sql"] for query in queries if "SKIP LOCKED" in query["sql"])
    with connection.cursor() as cursor:
        cursor.execute(f"EXPLAIN {sql}")
        plan = json.dumps(cursor.fetchall(), default=str).lower()
    assert (
        "djobs_claim" in plan and "sort" not in plan and "seq scan on django_jobs_job" not in plan
    )
