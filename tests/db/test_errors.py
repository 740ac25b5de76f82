import sqlite3
from contextlib import closing

import psycopg
import pytest
from django.db import OperationalError, connection, transaction

from django_jobs.db.errors import is_lock_error
from django_jobs.models import Job
from tests.apps.keys import jobs
from tests.workflows.test_contention import open_transaction


def test_an_error_that_only_mentions_a_lock_is_no_lock_error(db):
    with pytest.raises(Exception, match="locked_at") as caught, transaction.atomic():
        connection.cursor().execute("SELECT locked_at FROM django_jobs_job")
    assert not is_lock_error(caught.value)


@pytest.mark.only_db("postgresql", "mariadb", "mysql")
def test_a_lock_error_is_known_in_any_language(transactional_db):
    row = jobs.plain.enqueue()
    with open_transaction(row.cancel), pytest.raises(OperationalError) as caught:  # noqa: SIM117
        with transaction.atomic():
            list(Job.objects.select_for_update(nowait=True))
    caught.value.args = (*caught.value.args[:-1], "Sperre konnte nicht gesetzt werden")
    assert is_lock_error(caught.value)


@pytest.mark.only_db("sqlite")
def test_a_locked_sqlite_file_is_a_lock_error(tmp_path):
    first, second = (sqlite3.connect(tmp_path / "db", timeout=0) for _ in range(2))
    with closing(first), closing(second):
        first.execute("BEGIN IMMEDIATE")
        with pytest.raises(OperationalError) as caught, connection.wrap_database_errors:
            second.execute("BEGIN IMMEDIATE")
    assert is_lock_error(caught.value)


@pytest.mark.once
def test_a_failing_disk_is_not_taken_for_a_lock_and_retried_in_silence():
    message = 'could not read block 7 in file "base/5/16390": Input/output error'
    with pytest.raises(OperationalError) as caught:
        raise OperationalError(message) from psycopg.errors.IoError(message)
    assert not is_lock_error(caught.value)
