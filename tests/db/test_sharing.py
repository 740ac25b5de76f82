"""The supervisor's shared connections, used by threads of this process."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from django.db import Error, connections

from django_jobs.db import connection, sessions, sharing
from django_jobs.db.sharing import Role, SharedConnections
from tests.support import wait_for

pytestmark = [
    pytest.mark.only_db("postgresql", "mariadb", "mysql"),
    pytest.mark.django_db(transaction=True),
]


def session_id():
    is_mysql = connection.current().vendor == "mysql"
    return connection.fetch("SELECT CONNECTION_ID()" if is_mysql else "SELECT pg_backend_pid()")[0]


def one_step():
    found = session_id()
    connection.release()
    return found


@pytest.fixture
def shared():
    outages = []
    with sessions.shared(shared := SharedConnections(lambda: outages.append(None))):
        shared.outages = outages
        yield shared


@pytest.fixture
def thread(shared):
    """Makes a thread with a role, as a function that starts a call in it."""
    with ExitStack() as stack:

        def make(role):
            executor = ThreadPoolExecutor(1, initializer=connection.dedicate, initargs=[role])
            stack.enter_context(executor)
            stack.callback(executor.submit, connections.close_all)
            return executor.submit

        yield make


def test_any_number_of_threads_use_three_sessions(thread):
    threads = [thread(role) for role in [*Role, *Role]]
    steps = [run(one_step) for _ in range(20) for run in threads]
    assert len({step.result() for step in steps}) == 3


def test_slow_work_holds_up_no_other_role(thread):
    held = thread(Role.SLOW)(session_id).result()
    others = {thread(role)(one_step).result(5) for role in Role if role is not Role.SLOW}
    assert held not in others


def test_a_thread_that_hangs_with_a_connection_is_left_to_keep_it(thread, monkeypatch):
    monkeypatch.setattr(sharing, "HELD_TOO_LONG", 0.1)
    held = thread(Role.SLOW)(session_id).result()
    assert thread(Role.SLOW)(one_step).result(5) != held


def test_a_heartbeat_that_gets_no_answer_moves_every_thread(shared, thread):
    claimer, heartbeat = thread(Role.CLAIMING), thread(Role.HEARTBEAT)
    before = claimer(one_step).result()
    heartbeat(session_id).result()
    sleep = "SELECT SLEEP(3)" if connection.current().vendor == "mysql" else "SELECT pg_sleep(3)"
    waiting = heartbeat(connection.run, sleep)
    wait_for(lambda: shared.hang_up_if_silent(0.1) or waiting.done())
    assert isinstance(waiting.exception(), Error)
    heartbeat(connection.release).result()
    assert shared.outages
    assert claimer(one_step).result() != before
