import secrets

import pytest
from django.db import connection

from tests.apps.worker.models import Tally
from tests.support.failover import Account


@pytest.fixture(autouse=True)
def _stage(tmp_path, monkeypatch):
    monkeypatch.setenv("JOBS_TEST_STAGE", str(tmp_path))
    (tmp_path / "notes").touch()


@pytest.fixture
def points(transactional_db):
    Tally.objects.create(name="points")
    return lambda: Tally.of("points")


@pytest.fixture
def start(worker):
    """A worker with one process and no schedules, unless the arguments say otherwise."""
    return lambda *args, **options: worker("--processes", "1", "--no-scheduler", *args, **options)


@pytest.fixture
def account(transactional_db):
    """A database user for the workers of one test. Its `settings` make a worker use it."""

    def execute(statement):
        with connection.cursor() as cursor:
            cursor.execute(statement)

    account = Account(f"worker_{secrets.token_hex(4)}", connection.vendor, execute)
    account.settings = {"DATABASES": {"default": {"USER": account.name}}}
    # MariaDB only counts the connections of a user that has a limit.
    account.limit_connections(None)
    return account
