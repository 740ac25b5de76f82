import pytest
from django.db import connection, connections, transaction

from django_jobs.db import repeated
from django_jobs.db.connection import fetch, run
from django_jobs.models import Job
from tests.apps.worker import jobs

pytestmark = pytest.mark.django_db(transaction=True)

QUERY = "SELECT %s + 1"


@pytest.fixture(autouse=True)
def _new_session():
    connection.close()


def repeat():
    numbers = range(repeated.WORTH_IT + 2)
    assert [repeated.fetch(QUERY, [n]) for n in numbers] == [[(n + 1,)] for n in numbers]


def count_prepared():
    is_postgresql = connection.vendor == "postgresql"
    return len(fetch("SELECT name FROM pg_prepared_statements")) if is_postgresql else 0


def discard():
    if connection.vendor == "postgresql":
        run("DEALLOCATE ALL")


@pytest.mark.parametrize("life", [0, 60])
def test_postgresql_prepares_what_is_repeated_once(db_name, monkeypatch, life):
    monkeypatch.setattr(repeated, "LIFE", life)
    repeat()
    assert count_prepared() == (db_name == "postgresql")


def test_a_statement_that_was_discarded_still_runs():
    repeat()
    discard()
    repeat()


def test_a_transaction_does_not_rely_on_a_prepared_statement():
    repeat()
    with transaction.atomic():
        discard()
        repeat()
        assert count_prepared() == 0


def test_nothing_is_left_in_the_session_of_a_pooler(db_name, request):
    address = connections["default"].settings_dict
    port = address["PORT"]
    if db_name == "postgresql":
        address["PORT"] = request.getfixturevalue("pgbouncer").port
    try:
        connection.close()
        repeat()
        assert count_prepared() == 0
    finally:
        connection.close()
        address["PORT"] = port


def test_enqueues_in_a_loop_store_the_same_rows_once_they_are_prepared(db_name):
    texts = [f"it's 100% \\ {number}" for number in range(repeated.WORTH_IT + 5)]
    rows = [jobs.nothing.using(priority=3).enqueue(text) for text in texts]
    assert count_prepared() == (db_name == "postgresql")
    discard()
    rows.append(jobs.nothing.using(priority=3).enqueue("last"))
    stored = Job.objects.order_by("pk")
    assert [(row.pk, row.run_after) for row in stored] == [(row.pk, row.run_after) for row in rows]
    assert [(row.args, row.priority) for row in stored] == [([t], 3) for t in [*texts, "last"]]
