import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from django.db import DatabaseError, IntegrityError, connection, transaction

from tests.apps.events.models import Lead, watched
from tests.events.replay import Replica, stored
from tests.support import ROOT, wait_for
from tests.support.processes import Process
from tests.support.project import environment

pytestmark = pytest.mark.django_db(transaction=True)
on_servers = pytest.mark.only_db("postgresql", "mariadb", "mysql")

ROUNDS = 15


def test_processes_write_the_same_rows_and_every_records_changes_join_up(log):
    for number in range(3):
        watched.Child.objects.create(code=f"hot{number}")
    with ExitStack() as stack:
        command = [sys.executable, "-m", "tests.events.contender"]
        processes = [
            stack.enter_context(Process([*command, seed, ROUNDS], env=environment(), cwd=ROOT))
            for seed in range(3)
        ]
        for process in processes:
            process.wait_for_output("ready")
        watched.Group.objects.create()
        assert [process.wait(150) for process in processes] == [0, 0, 0]
        assert sum(process.output.count("claimed") for process in processes) == ROUNDS
    replica = Replica()
    for event in log.take():
        replica.apply(event)
    assert replica.rows(watched.Item) == stored(watched.Item)
    assert replica.rows(watched.Child) == stored(watched.Child)


def elsewhere(function):
    """Run it on another connection, in a thread."""

    def run():
        try:
            return function()
        finally:
            connection.close()

    pool = ThreadPoolExecutor(1)
    future = pool.submit(run)
    pool.shutdown(wait=False)
    return future


def interrupted(verb, intrusion):
    """Commit another connection's write right before our first such statement on Lead."""
    pending = [intrusion]

    def wrapper(execute, sql, params, many, context):
        if pending and sql.startswith(verb) and Lead._meta.db_table in sql:
            elsewhere(pending.pop()).result()
        return execute(sql, params, many, context)

    return connection.execute_wrapper(wrapper)


@on_servers
@pytest.mark.parametrize("pk", [None, 900_000])
@pytest.mark.parametrize("n", [1, 2])
def test_an_upsert_that_meets_a_row_inserted_a_moment_ago(log, upsert_by, pk, n):
    with interrupted("INSERT", lambda: Lead.objects.create(pk=pk, email="a", n=1)):
        objs = [Lead(pk=pk, email="a", n=n), Lead(pk=pk and pk + 1, email="b")]
        Lead.objects.bulk_create(objs, update_fields=["n"], **upsert_by("email"))
    update = [("update", "a", {"n": (1, 2)})] if n == 2 else []
    assert [(e.action, e.data["email"], e.changes) for e in log.take()] == [
        ("create", "a", {}),
        *update,
        ("create", "b", {}),
    ]


@on_servers
def test_an_ignored_row_that_was_inserted_a_moment_ago_fires_once(log):
    with interrupted("INSERT", lambda: Lead.objects.create(pk=1)):
        Lead.objects.bulk_create([Lead(pk=1), Lead(pk=2)], ignore_conflicts=True)
    assert log.brief() == [("create", 1, {}), ("create", 2, {})]


@on_servers
def test_update_leaves_a_row_that_came_after_it_began(log):
    old = Lead.objects.create()
    with interrupted("UPDATE", Lead.objects.create):
        assert Lead.objects.update(n=1) == 1
    assert list(Lead.objects.filter(n=1)) == [old]


@on_servers
@pytest.mark.parametrize(("fields", "error"), [(None, IntegrityError), (["n"], DatabaseError)])
def test_save_never_overwrites_a_row_that_it_has_not_read(log, fields, error):
    intrusion = interrupted(("INSERT", "UPDATE"), lambda: Lead.objects.create(pk=1))
    with intrusion, pytest.raises(error):
        Lead(pk=1, n=5).save(update_fields=fields)
    assert (Lead.objects.get().n, log.brief()) == (0, [("create", 1, {})])


@pytest.mark.only_db("postgresql")
def test_save_never_overwrites_a_row_that_replaced_the_one_it_waited_for(log):
    def is_waiting():
        with connection.cursor() as cursor:
            # Other tests share the server, and may be waiting for locks of their own.
            cursor.execute(
                "SELECT count(*) FROM pg_locks"
                " WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
            )
            return cursor.fetchone()[0]

    Lead.objects.create(pk=1)
    with transaction.atomic():
        Lead.objects.all().delete()
        Lead.objects.create(pk=1)
        saving = elsewhere(Lead(pk=1, n=5).save)
        wait_for(is_waiting)
    assert isinstance(saving.exception(), IntegrityError)
    assert Lead.objects.get().n == 0
    assert [event.action for event in log.take()] == ["create", "delete", "create"]


@pytest.mark.only_db("mariadb", "mysql")
def test_repeatable_read_gives_true_values_past_its_snapshot(log, monkeypatch):
    lead = Lead.objects.create()
    connection.close()
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "isolation_level", "repeatable read")
    if connection.mysql_is_mariadb:
        # Snapshot isolation refuses such a write, whether the model is watched or not.
        init = "SET innodb_snapshot_isolation = OFF"
        monkeypatch.setitem(connection.settings_dict["OPTIONS"], "init_command", init)
        connection.close()
    try:
        with transaction.atomic():
            Lead.objects.count()
            elsewhere(lambda: Lead.objects.update(n=1)).result()
            assert Lead.objects.filter(n=1).update(n=1) == 1
            lead.n = 2
            lead.save()
    finally:
        connection.close()
    assert [event.changes for event in log.take()] == [{}, {"n": (0, 1)}, {"n": (1, 2)}]
