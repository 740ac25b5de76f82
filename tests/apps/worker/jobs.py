import asyncio
import ctypes
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from os import chdir

from django.db import OperationalError, connection, transaction
from django.db.backends.signals import connection_created
from django.utils import timezone, translation

from django_jobs import current_job, job
from tests.apps.worker.models import Tally
from tests.apps.worker.stage import await_cue, is_cued, note, notes

kept = []
# For `mischief`. This module is loaded before a child begins to watch the function.
change_directory = chdir


@job
def nothing(*baggage):
    pass


@job(aliases=["tests.apps.worker.jobs.old_quick"])
def quick():
    note("start")


@job(max_attempts=1)
def quick_once(kills_worker=False):
    note("start")
    # At least this long, so that 5 ms of such work is at most 25 jobs.
    time.sleep(0.0002)
    if kills_worker:
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(60)


@job(max_attempts=1)
def slower_once(queries, kills_worker=False):
    note("start")
    if queries:
        Tally.objects.count()
    time.sleep(0.006)
    if kills_worker:
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(60)


@job(max_attempts=1)
def query_once(hangs_up=False):
    note("start", is_connected=connection.connection is not None)
    Tally.objects.count()
    if hangs_up:
        connection.close()


@job
def enqueue_another():
    nothing.using(queue_name="elsewhere").enqueue()
    time.sleep(0.06)
    note("start", resets=len(kept))
    connection_created.connect(_count_session)


def _count_session(**kwargs):
    kept.append(None)


@job
def hold(cue="go"):
    note("start")
    try:
        await_cue(cue)
    finally:
        note("end")


@job(ordered=True)
def hold_key():
    hold()


@job(backoff=0)
def fail():
    raise ValueError("No good.")


@job(backoff=0, max_attempts=2)
def fail_twice():
    raise OperationalError("Another database is away.")


@job(max_attempts=2, backoff=0)
def crash(how, cue=None):
    note("start")
    if cue:
        await_cue(cue)
    with suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    {
        "sys.exit": lambda: sys.exit(3),
        "os._exit": lambda: os._exit(4),
        "segfault": lambda: ctypes.string_at(0),
        "out of memory": lambda: os.kill(os.getpid(), signal.SIGKILL),
    }[how]()


def sleep():
    time.sleep(600)


def read_silent_socket():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.recv(1)


def hold_the_gil():
    # A PyDLL keeps the GIL. Locking a mutex twice waits for good, whatever signal comes.
    library = ctypes.PyDLL(None)
    lock = ctypes.create_string_buffer(128)
    library.pthread_mutex_lock(lock)
    library.pthread_mutex_lock(lock)


def swallow_everything():
    while True:
        with suppress(BaseException):
            time.sleep(600)


def sleep_in_atomic():
    with transaction.atomic():
        Tally.add("points")
        time.sleep(600)


def run_a_long_query():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_sleep(600)")


def start_subprocesses():
    """One leaves the process group, and the other loses its parent."""
    kept.append(subprocess.Popen(["sleep", "600"], start_new_session=True))
    orphan = subprocess.check_output("sleep 600 >/dev/null & echo $!", shell=True)
    return [kept[-1].pid, int(orphan)]


@job(timeout=1, max_attempts=1)
def hang(how):
    note("start")
    globals()[how]()


@job(timeout=None)
def hang_with_subprocesses(how):
    note("start", pids=start_subprocesses())
    globals()[how]()


@job(timeout=2, max_attempts=2, backoff=0)
def leave_things_running():
    def tick():
        while True:
            note("tick")
            time.sleep(0.01)

    if current_job().attempt == 1:
        threading.Thread(target=tick).start()
        note("subprocesses", pids=start_subprocesses())
        sleep()
    note("retry", alive=[pid for pid in notes("subprocesses")[0].pids if is_running(pid)])


def is_running(pid):
    import psutil

    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@job(timeout=1, max_attempts=1)
def poll_too_long():
    hold("never")


@job
def sleep_by_default():
    sleep()


@job
async def hold_async(cue="go"):
    note("start", loop=id(asyncio.get_running_loop()))
    try:
        while not is_cued(cue):
            await asyncio.sleep(0.02)
    finally:
        note("end")
    counted = await current_job().step("count", Tally.objects.acount)
    return counted, current_job().id


@job(timeout=1, max_attempts=1)
async def hang_async():
    await asyncio.sleep(600)


@job(max_attempts=1)
async def exit_in_a_task():
    async def leave():
        sys.exit(1)

    await asyncio.create_task(leave())


@job
def use_a_pool():
    with multiprocessing.Pool(1) as pool:
        return pool.map(abs, [-1, -2])


@job
def make_a_mess():
    print("noise " * 100_000)
    threading.Thread(target=sleep).start()
    translation.activate("nl")
    timezone.activate("Asia/Tokyo")
    kept.append(transaction.atomic())
    kept[-1].__enter__()
    Tally.add("points", 100)


@job
def look_around():
    Tally.add("points")
    zone = timezone.get_current_timezone_name()
    return translation.get_language(), zone, connection.in_atomic_block


@job
def grow(megabytes):
    kept.append(b"x" * megabytes * 2**20)
    note("start")


@job
def count():
    """Returns which connection it used."""
    Tally.add("points")
    note("start")
    with connection.cursor() as cursor:
        query = {"postgresql": "pg_backend_pid()", "mysql": "CONNECTION_ID()"}
        cursor.execute(f"SELECT {query.get(connection.vendor, 0)}")
        return cursor.fetchone()[0]


@job(max_attempts=1)
def read_then_write():
    with transaction.atomic():
        Tally.of("points")
        Tally.add("points")


@job
def hold_then_count(cue):
    hold(cue)
    Tally.add("points")


@job(atomic=True, backoff=0)
def award(cue=None, fail_first=None):
    Tally.add("points")
    job = current_job()
    job.progress(1, 1)
    transaction.on_commit(lambda: note("committed"))
    if cue:
        hold(cue)
    if job.attempt == 1 and fail_first:
        {"raise": fail, "crash": lambda: os._exit(1)}[fail_first]()
    return "awarded"


@job(atomic=True)
def award_then(what):
    Tally.add("points")
    transaction.on_commit({"raise": fail, "hold": hold}[what])


@job(atomic=True, ordered=True)
def award_in_order(cue=None):
    award(cue)


@job(backoff=0, max_attempts=2)
def charge_then_crash():
    def charge():
        note("charge")
        return {"receipt": (1, 2)}

    job = current_job()
    receipt = job.step("charge", charge)
    note("key", key=job.idempotency_key)
    if len(notes("key")) == 1:
        os._exit(1)
    if len(notes("key")) == 2:
        fail()
    return receipt


@job
def report_progress():
    current_job().progress(3, 10)
    hold()
