"""Jobs that leave something behind, or take something down with them."""

import asyncio
import codecs
import io
import logging
import os
import pickle
import signal
import socket
import sys
import time
from dataclasses import dataclass

import psutil
from django.db import close_old_connections, connection, transaction
from django.db.backends.signals import connection_created

from django_jobs import job
from tests.apps.worker import jobs
from tests.apps.worker.models import Tally
from tests.apps.worker.stage import cue, note

sessions = []
connection_created.connect(lambda **kwargs: sessions.append(None), weak=False)


def ask(query):
    with connection.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetchone()[0] if cursor.description else None


@job(max_attempts=1)
def run_sql(*statements, then_raise=False, then_close_old=False):
    answers = [ask(statement) for statement in statements]
    if then_close_old:
        close_old_connections()
    if then_raise:
        raise ValueError("No good.")
    return answers


@job
def read(query):
    return ask(query)


@job(atomic=True)
def use_the_orm():
    """Returns how many sessions its process has set up."""
    with transaction.atomic():
        Tally.objects.select_for_update().get_or_create(name="other")
    Tally.objects.filter(name="other").delete()
    return len(sessions)


@job(max_attempts=1)
def add_once():
    note("start")
    Tally.add("points")


@job(max_attempts=3, backoff=0)
def idle_between_queries(seconds):
    note("start")
    Tally.of("points")
    time.sleep(seconds)
    Tally.add("points")


@job
def change_the_process(directory):
    os.chdir(directory)
    os.environ["LEFT_BEHIND"] = "yes"
    socket.setdefaulttimeout(1)
    logging.disable()
    import tests.worker.oddities.sets_a_variable  # noqa: F401


@job
def set_variable(value):
    """Returns what it found."""
    found = os.environ.get("LEFT_BEHIND")
    if value:
        os.environ["LEFT_BEHIND"] = value
    return found


CHANGES = {
    "directory": lambda: os.chdir(os.pardir),
    "directory, by an imported name": lambda: jobs.change_directory(os.pardir),
    "umask": lambda: os.umask(0o777),
    "socket timeout": lambda: socket.setdefaulttimeout(1),
    "recursion limit": lambda: sys.setrecursionlimit(5000),
    "logging": logging.disable,
    "stdin": lambda: setattr(sys, "stdin", io.StringIO()),
    "stdout": lambda: setattr(sys, "stdout", None),
    "stderr": lambda: setattr(sys, "stderr", None),
    "handler": lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN),
    "alarm": lambda: signal.alarm(100),
    "timer": lambda: signal.setitimer(signal.ITIMER_REAL, 100),
}


@job
def make_change(change=None):
    if change:
        CHANGES[change]()


@job(max_attempts=1)
def check_the_process(seen=[]):  # noqa: B006
    """Raises if the process is not as it was the first time."""
    settings = [os.getcwd(), socket.getdefaulttimeout(), sys.getrecursionlimit()]
    settings += [sys.stdin, sys.stdout, sys.stderr, logging.root.manager.disable]
    settings += [signal.getsignal(signal.SIGTERM), signal.getitimer(signal.ITIMER_REAL)]
    os.umask(umask := os.umask(0))
    seen.append([*settings, umask])
    assert seen[-1] == seen[0]


@job(max_attempts=1)
def pickle_what_changes_the_process():
    """As `multiprocessing` does with a pool's initializer."""
    for function in (os.chdir, jobs.change_directory, signal.signal, signal.alarm):
        assert pickle.loads(pickle.dumps(function)) is function
    assert os.chdir in os.supports_fd


NEW_OUTPUTS = {
    "wrapped": lambda: io.TextIOWrapper(sys.stdout.buffer, encoding="ascii"),
    "reopened": lambda: open(1, "w", encoding="ascii"),  # noqa: SIM115
    "detached": lambda: codecs.getwriter("ascii")(sys.stdout.detach()),
}


@job(max_attempts=1)
def say(text, new_output=None, then_close=False):
    if new_output:
        sys.stdout = NEW_OUTPUTS[new_output]()
    print(text)
    if then_close:
        sys.stdout.close()
    return os.getpid()


@job(max_attempts=1)
def ask_if_usable():
    connection.close()
    return connection.is_usable()


@job(max_attempts=1)
def fail_at_the_next_reset():
    def refuse(**kwargs):
        connection_created.disconnect(refuse)
        raise RuntimeError("Not now.")

    ask("SET work_mem = '77MB'")
    connection_created.connect(refuse, weak=False)


@job
def describe_the_process():
    variables = [os.environ.get(name) for name in ("LEFT_BEHIND", "SET_BY_A_LIBRARY")]
    return [os.getcwd(), *variables, socket.getdefaulttimeout(), logging.root.manager.disable]


@job(max_attempts=1)
def leave_a_loop_running():
    Tally.of("points")
    # What Playwright's sync API leaves in the thread until it is stopped.
    asyncio._set_running_loop(asyncio.new_event_loop())
    raise ValueError("The page did not load.")


@job
def fork_and_exit():
    note("start")
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    sys.exit(3)


@dataclass(frozen=True)
class Declined(Exception):
    code: int


@job(atomic=True, give_up_on=Declined)
def raise_frozen():
    raise Declined(402)


@job
def return_a_lot():
    note("start")
    return "x" * 900_000


@job
def log_a_lot():
    logging.getLogger("django_jobs.tests").warning("noise " * 100)


@job(backoff=60)
def crash_the_process():
    note("start")
    os._exit(1)


@job
def kill_the_worker():
    """As a container's memory limit does. The children die with their supervisor."""
    note("kill")
    cue(f"killed {os.getppid()}")
    psutil.Process().parent().kill()
    time.sleep(60)


@job(expires=10)
def expiring():
    note("start")


@job(max_attempts=2)
def twice_at_most():
    note("start")
