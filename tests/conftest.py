from contextlib import ExitStack
from functools import partial
from urllib.request import urlopen

import pytest
from django.contrib.contenttypes.models import ContentType
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import connection, connections
from django.test import TransactionTestCase

from tests.support import project, servers
from tests.support.processes import MissingProgram, find_program
from tests.support.smtp import SMTPServer

CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


def or_skip(find, *args):
    try:
        return find(*args)
    except MissingProgram as error:
        pytest.skip(str(error))


def empty_used_tables(case):
    """Django's own flush also rebuilds the permissions, which takes longer than most tests."""
    for alias in case._databases_names(include_mirrors=False):
        database = connections[alias]
        tables = set(database.introspection.django_table_names(only_existing=True))
        probes = [
            f"SELECT '{table}' FROM (SELECT 1 FROM {database.ops.quote_name(table)} LIMIT 1) used"
            for table in tables - {"auth_permission", "django_content_type"}
        ]
        with database.cursor() as cursor:
            cursor.execute(" UNION ALL ".join(probes))
            used = [table for (table,) in cursor.fetchall()]
        cascade = database.vendor == "postgresql"
        statements = database.ops.sql_flush(no_style(), used, allow_cascade=cascade)
        database.ops.execute_sql_flush(statements)


TransactionTestCase._fixture_teardown = empty_used_tables


@pytest.fixture(autouse=True)
def _schedules_may_be_declared(monkeypatch):
    """Tests declare schedules long after start-up, which a project may not."""
    monkeypatch.setattr("django_jobs.scheduler.declarations.has_started", lambda: False)


@pytest.fixture(scope="session")
def db_name(pytestconfig):
    return pytestconfig.getoption("db")


@pytest.fixture
def spawn(transactional_db):
    """Start a management command. It is killed, with its children, when the test ends."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(project.start(*args, **options))


@pytest.fixture
def worker(spawn):
    return partial(spawn, "runworker")


@pytest.fixture
def private_db(transactional_db, db_name):
    """Move "default" to a server that this test may stop, crash and start."""
    address = connection.settings_dict
    shared_port = address["PORT"]
    with servers.DATABASES[db_name]() as server:
        server.execute(f"CREATE DATABASE {address['NAME']}")
        connection.close()
        address["PORT"] = server.port
        try:
            call_command("migrate", run_syncdb=True, verbosity=0)
            yield server
        finally:
            connection.close()
            address["PORT"] = shared_port
            ContentType.objects.clear_cache()


@pytest.fixture
def pgbouncer(transactional_db):
    with or_skip(servers.PgBouncer, connection.settings_dict["PORT"]) as server:
        yield server


@pytest.fixture
def redis_server():
    with or_skip(servers.Redis) as server:
        yield server


@pytest.fixture(scope="session")
def _moto():
    with servers.SQS() as server:
        yield server


@pytest.fixture
def sqs_server(_moto, monkeypatch):
    """An empty moto server. It is slow to start, so one process serves test after test."""
    if _moto.process:
        _moto.thaw()
    else:
        _moto.start()
    urlopen(f"{_moto.url}/moto-api/reset", data=b"").close()
    monkeypatch.setenv("AWS_ENDPOINT_URL", _moto.url)
    return _moto


@pytest.fixture
def smtp_server():
    server = SMTPServer()
    server.start()
    yield server
    server.stop()


@pytest.fixture
def browser(monkeypatch):
    from playwright.sync_api import sync_playwright

    chromium = or_skip(find_program, "chromium", "chromium-browser", "google-chrome")
    # Playwright keeps an event loop running in this thread. Django takes that for async code,
    # and gives it connections of its own.
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        connections.close_all()


@pytest.fixture
def page(browser):
    return browser.new_page()
