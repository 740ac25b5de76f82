"""Telling an outage from a job's own trouble, and getting by on few connections."""

import socket
import time
from contextlib import closing

import pytest
from django.core.management import CommandError
from django.db import connection

from django_jobs import enqueue_many
from django_jobs.db import sockets
from django_jobs.management.startup import require_database
from django_jobs.models import Job, Worker
from tests.apps.worker import jobs, mischief
from tests.apps.worker.mischief import ask
from tests.apps.worker.models import Tally
from tests.apps.worker.stage import cue, notes
from tests.support import servers, wait_for
from tests.support.failover import Pair, Standby
from tests.worker.watching import all_end, let_pass, reaches, since, started, worker_is

on_servers = pytest.mark.only_db("postgresql", "mariadb", "mysql")
on_postgresql = pytest.mark.only_db("postgresql")


def connections_of(account):
    if connection.vendor == "mysql":
        table, user = "information_schema.processlist", "user"
    else:
        table, user = "pg_stat_activity", "usename"
    return ask(f"SELECT count(*) FROM {table} WHERE {user} = '{account.name}'")


@on_servers
def test_jobs_wait_out_a_full_connection_limit_uncharged(account, start, points):
    start(settings=account.settings)
    worker_is("working")
    account.limit_connections(1)
    enqueue_many([mischief.add_once.prepare(), *(jobs.count.prepare() for _ in range(20))])
    assert "cannot connect to the database" in worker_is("stuck").state_reason
    let_pass(1, time.monotonic())
    assert not notes("start")
    account.limit_connections(None)
    all_end()
    assert Job.objects.filter(state="done", attempts=1, refunds=0).count() == points() == 21


@on_servers
def test_a_job_with_one_attempt_that_does_not_always_query_keeps_its_connection(account, start):
    start(settings=account.settings)
    reaches("done", mischief.run_sql.enqueue(), mischief.run_sql.enqueue("SELECT 1"))
    reaches("done", mischief.run_sql.enqueue())
    account.limit_connections(1)
    assert reaches("done", mischief.run_sql.enqueue("SELECT 2")).result == [2]


@on_servers
def test_a_worker_gets_by_with_fewer_connections_than_it_would_like(account, worker, points):
    account.limit_connections(4)
    enqueue_many(jobs.count.prepare() for _ in range(100))
    worker("--processes", "1", "--threads", "4", settings=account.settings)
    all_end()
    assert Job.objects.filter(state="done", attempts=1).count() == points() == 100


@on_servers
def test_a_supervisor_holds_three_connections_at_most(account, worker):
    enqueue_many([jobs.fail.prepare(), *(jobs.nothing.prepare() for _ in range(500))])
    worker("--processes", "1", settings=account.settings)
    counts = []
    wait_for(
        lambda: (
            counts.append(connections_of(account))
            or not Job.objects.filter(finished_at=None).exists()
        ),
        90,
    )
    assert max(counts) <= 3


@on_postgresql
def test_connections_are_replaced_when_they_are_old(account, start):
    account.settings["DATABASES"]["default"]["CONN_MAX_AGE"] = 1
    start(settings=account.settings)
    worker_is("working")
    now = ask("SELECT now()")
    older = f"SELECT count(*) FROM pg_stat_activity WHERE backend_start < '{now}'"
    wait_for(lambda: not ask(f"{older} AND usename = '{account.name}'"))
    assert reaches("done", jobs.quick.enqueue()).attempts == 1


@on_postgresql
def test_a_hang_up_that_only_one_job_meets_is_its_own_failure(account, start, points):
    ask(f"ALTER ROLE {account.name} SET idle_session_timeout = '300ms'")
    start(settings=account.settings)
    row = reaches("failed", mischief.idle_between_queries.enqueue(0.5))
    assert (row.attempts, row.refunds, len(notes("start"))) == (3, 0, 3)


@on_postgresql
def test_a_hang_up_on_every_connection_is_an_outage(account, start, points):
    start(settings=account.settings)
    started(row := jobs.award.enqueue(cue="go"))
    others = f"FROM pg_stat_activity WHERE usename = '{account.name}'"
    ask(f"SELECT count(pg_terminate_backend(pid, 10000)) {others}")
    cue()
    assert (reaches("done", row).attempts, row.history.count(), points()) == (1, 0, 1)


@on_postgresql
def test_the_whole_worker_follows_a_switchover(private_db, start):
    Tally.objects.create(name="points")
    with Standby(private_db) as standby:
        pair = Pair(private_db, standby)
        process = start("--threads", "2", settings={"DATABASES": {"default": pair.address}})
        reaches("done", *[jobs.count.enqueue() for _ in range(4)])
        started(halfway := jobs.hold_then_count.enqueue("go"))
        pair.switch_over()
        switched = time.monotonic()
        connection.close()
        connection.settings_dict["PORT"] = standby.port
        cue()
        enqueue_many(mischief.add_once.prepare() for _ in range(10))
        all_end()
        assert since(switched) < 20
        assert Job.objects.filter(state="done", attempts=1).count() == Tally.of("points") == 15
        assert not halfway.history.exists()
        left = "SELECT 1 FROM pg_stat_activity WHERE datname = 'test_jobs'"
        wait_for(lambda: not private_db.execute(left))
        assert process.stop() == 0
        assert not Worker.objects.exists()
        connection.close()


@on_servers
@pytest.mark.django_db
def test_the_system_gives_up_on_a_silent_server_within_15_seconds():
    connection.ensure_connection()
    sockets.keep_alive(connection)
    with closing(sockets.duplicate(connection.connection)) as handle:
        assert handle.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        names = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)
        idle, interval, count = (handle.getsockopt(socket.IPPROTO_TCP, name) for name in names)
        assert idle + interval * count < 15
        assert 0 < handle.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) < 15_000


@on_postgresql
def test_nothing_is_left_in_a_poolers_sessions(pgbouncer, start):
    process = start(settings=pgbouncer.settings)
    reaches("done", jobs.quick.enqueue())
    assert process.stop() == 0
    driver, name = connection.Database, connection.settings_dict["NAME"]
    address = {"host": pgbouncer.host, "port": pgbouncer.port, "user": "postgres", "dbname": name}
    # Each open transaction holds one of the pool's sessions, so these see them all.
    clients = [driver.connect(**address) for _ in range(5)]
    for client in clients:
        with client.cursor() as cursor:
            cursor.execute(
                """SELECT pg_listening_channels() UNION SELECT name FROM pg_prepared_statements
                UNION SELECT name FROM pg_settings WHERE source = 'session'
                AND name NOT IN ('TimeZone', 'client_encoding')"""
            )
            assert cursor.fetchall() == []
    for client in clients:
        client.close()


class StatementLogging(servers.MariaDB):
    def command(self):
        return [*super().command(), "--log-bin", "--binlog-format=STATEMENT"]


@pytest.mark.only_db("mariadb")
def test_statement_based_replication_is_refused_at_the_start(transactional_db, monkeypatch):
    with StatementLogging() as server, monkeypatch.context() as patch:
        connection.close()
        patch.setitem(connection.settings_dict, "PORT", server.port)
        patch.setitem(connection.settings_dict, "NAME", "mysql")
        with pytest.raises(CommandError, match="binlog_format=STATEMENT"):
            require_database(wait=True)
