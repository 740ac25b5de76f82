import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest
from django.db import IntegrityError, OperationalError, connection, transaction
from django.db.backends.signals import connection_created
from django.db.models.functions import Now
from django.http import HttpResponse
from django.test import Client
from django.urls import path
from django.utils import timezone

from django_jobs import job
from django_jobs.api import current_job
from django_jobs.db import sqlite, sqlite_cursors, sqlite_requests
from django_jobs.models import Job, Worker
from tests.apps.events.models import Label, Lead, Owner

pytestmark = [
    pytest.mark.only_db("sqlite"),
    pytest.mark.django_db(transaction=True),
    pytest.mark.urls(__name__),
]

view = [None]
urlpatterns = [path("<int:number>", lambda request, number: HttpResponse(view[0]()))]

UNRELATED = "INSERT INTO events_label DEFAULT VALUES"


@job
def nothing(): ...


@pytest.fixture(autouse=True, params=["DELETE", "WAL"])
def journal(request, transactional_db):
    connection.cursor().execute(f"PRAGMA journal_mode={request.param}").close()
    yield
    connection.close()
    connection.cursor().execute("PRAGMA journal_mode=DELETE").close()
    sqlite_requests._reading_routes.clear()


def connect(timeout=60):
    name = connection.settings_dict["NAME"]
    options = {"timeout": timeout, "isolation_level": None, "check_same_thread": False}
    return closing(sqlite3.connect(name, **options))


@contextmanager
def worker_writing(sql=UNRELATED):
    """Another connection has the write lock, and commits once ours has run into that."""
    refused = threading.Event()
    release = sqlite.Session.release_cursors

    def noticed(session):
        refused.set()
        return release(session)

    with connect() as other, ThreadPoolExecutor(1) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sqlite.Session, "release_cursors", noticed)
        other.execute("BEGIN IMMEDIATE")
        other.execute(sql)
        commit = pool.submit(lambda: refused.wait(60) and other.execute("COMMIT"))
        try:
            yield
        finally:
            was_refused = refused.is_set()
            refused.set()
        assert was_refused and commit.result()


def add_worker():
    Worker.objects.create(name="elsewhere", started_at=timezone.now(), heartbeat_at=timezone.now())


def is_write_locked():
    with connect(timeout=0) as other, suppress(sqlite3.OperationalError):
        other.execute("BEGIN IMMEDIATE")
        return False
    return True


def test_read_only_pages_run_side_by_side(monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    everyone = threading.Barrier(8, timeout=30)
    view[0] = lambda: (Owner.objects.count(), everyone.wait(), connection.in_atomic_block)[2]

    def visit(number):
        with closing(connection):
            return Client().get(f"/{number}").content

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(visit, range(8))) == [b"True"] * 8


@pytest.mark.parametrize(
    "write",
    [
        lambda: Owner.objects.create(),
        lambda: Lead.objects.create(),
        lambda: nothing.enqueue(),
        lambda: Owner.objects.select_for_update().count() or list(Lead.objects.select_for_update()),
    ],
    ids=["unwatched", "watched", "enqueue", "select_for_update"],
)
def test_a_transaction_that_has_read_can_write_while_a_worker_does(write):
    with transaction.atomic():
        Owner.objects.count()
        with worker_writing():
            write()
            assert is_write_locked()
    assert Label.objects.count() == 1


def test_savepoints_outlive_the_restart():
    with transaction.atomic():
        with suppress(KeyError), transaction.atomic():
            Owner.objects.count()
            with worker_writing():
                Owner.objects.create(name="undone")
            raise KeyError
        Owner.objects.create(name="kept")
    assert [owner.name for owner in Owner.objects.all()] == ["kept"]


def test_a_write_on_stale_data_is_refused_rather_than_losing_an_update():
    Owner.objects.create(name="a")
    with transaction.atomic():
        owner = Owner.objects.get()
        owner.name += "c"
        with worker_writing("UPDATE events_owner SET name = name || 'b'"):
            for _ in range(2):
                with pytest.raises(OperationalError, match="locked"), transaction.atomic():
                    owner.save()
    assert Owner.objects.get().name == "ab"


def test_the_queue_the_clock_and_chance_are_no_conflict():
    nothing.enqueue()
    Owner.objects.bulk_create(Owner() for _ in range(20))
    with transaction.atomic():
        Job.objects.get()
        list(Owner.objects.annotate(now=Now()).order_by("?"))
        with worker_writing("UPDATE django_jobs_job SET attempts = 1"):
            Owner.objects.create()
    assert Owner.objects.count() == 21


@pytest.mark.parametrize("block", [transaction.atomic, suppress], ids=["atomic", "autocommit"])
def test_an_iterator_goes_on_where_it_was(block):
    owners, seen = Owner.objects.bulk_create(Owner() for _ in range(7)), []
    with block(), worker_writing():
        for owner in Owner.objects.order_by("pk").iterator(chunk_size=2):
            Lead.objects.create(owner=owner)
            seen.append(owner)
    assert seen == owners


def respond(writes):
    with transaction.atomic():
        Owner.objects.count()
        was_locked = is_write_locked()
        if writes:
            Owner.objects.create()
    return was_locked


def test_a_post_takes_the_lock_first_only_while_jobs_run(client):
    view[0] = lambda: respond(writes=True)
    nothing.enqueue()
    assert client.post("/1").content == b"False"
    add_worker()
    assert client.post("/1").content == b"True"
    Job.objects.cancel()
    assert client.post("/1").content == b"False"


def test_a_post_does_not_take_the_lock_first_if_its_route_last_only_read(client):
    add_worker()
    nothing.enqueue()
    answers = []
    for number, writes in enumerate([True, False, False, True, True]):
        view[0] = lambda writes=writes: respond(writes)
        answers.append(client.post(f"/{number}").content == b"True")
    assert answers == [True, True, False, False, True]
    assert client.get("/1").content == b"False"


def test_a_job_takes_the_lock_first():
    token = current_job.running.set(current_job.CurrentJob())
    try:
        with transaction.atomic():
            assert is_write_locked()
    finally:
        current_job.running.reset(token)


def test_a_project_that_chose_its_mode_keeps_it(monkeypatch):
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "transaction_mode", "IMMEDIATE")
    connection.close()
    with transaction.atomic(), connection.cursor() as cursor:
        assert is_write_locked() and not isinstance(cursor.cursor, sqlite_cursors.Cursor)


def test_an_earlier_receiver_can_use_a_new_connection(monkeypatch):
    def count(connection, **kwargs):
        counts.append(Owner.objects.count())

    counts = []
    connection_created.connect(count)
    connection_created.receivers.insert(0, connection_created.receivers.pop())
    try:
        connection.close()
        connection.connect()
    finally:
        connection_created.disconnect(count)
    assert counts == [0]


def write_past_django():
    connection.connection.execute("INSERT INTO events_label (id) VALUES (1)")


def write_until_an_error():
    with pytest.raises(IntegrityError), connection.cursor() as cursor:
        cursor.executemany("INSERT INTO events_label (id) VALUES (%s)", [(1,), (1,)])


@pytest.mark.parametrize("write", [write_past_django, write_until_an_error])
def test_taking_the_lock_never_undoes_a_write_that_went_unnoticed(write):
    with transaction.atomic():
        write()
        list(Owner.objects.select_for_update())
    assert Label.objects.count() == 1


def test_select_for_update_takes_the_lock():
    with transaction.atomic():
        Owner.objects.count()
        assert not is_write_locked()
        list(Owner.objects.select_for_update())
        assert is_write_locked()


def test_executemany_repeats_no_row_when_a_worker_writes_between_two():
    Owner.objects.bulk_create([Owner(), Owner(), Owner()])
    half_read = Owner.objects.iterator(1)
    next(half_read)

    class AfterAnotherWrite:
        def __conform__(self, protocol):
            with connect(timeout=0) as other, suppress(sqlite3.OperationalError):
                other.execute("INSERT INTO events_label (id) VALUES (-1)")
            return 2

    with connection.cursor() as cursor:
        rows = [(1,), (AfterAnotherWrite(),)]
        cursor.executemany("INSERT INTO events_label (id) VALUES (%s)", rows)
    assert Label.objects.filter(pk__gt=0).count() == len(list(half_read)) == 2
