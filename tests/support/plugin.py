"""Chooses the database of a run, and the tests that apply to it.

A plugin rather than a conftest, since the server must be up before Django reads its settings.
"""

import io
import json
import os
import signal
from contextlib import redirect_stdout

import pytest

from tests.support.processes import IS_WINDOWS, MissingProgram, free_port
from tests.support.servers import DATABASES

# boto3 must find neither a real account nor the instance metadata service.
AWS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


def in_ci():
    return os.environ.get("CI", "").lower() == "true"


def pytest_addoption(parser):
    parser.addoption("--db", choices=DATABASES, default="sqlite", help="the database to test on")
    parser.addoption(
        "--no-skips",
        action="store_true",
        default=in_ci(),
        help="fail any test that skips (the default with CI=true)",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "posix: about what Windows lacks, so deselected there")
    config.addinivalue_line("markers", "windows: takes another path on Windows, so run under Wine")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config):
    # Unwinding on SIGTERM stops the servers and workers, which are outside our process group.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Without cached bytecode, each process that a test starts takes three times as long to load.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if "PYTEST_XDIST_WORKER" in os.environ:
        return
    for name in [name for name in os.environ if name.startswith(("AWS_", "PG"))]:
        del os.environ[name]
    os.environ.update(AWS, AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}")

    choice = early_config.known_args_namespace.db
    try:
        server = quietly(DATABASES[choice]().__enter__)
    except MissingProgram as error:
        raise pytest.UsageError(f"Cannot test on {choice}: {error}.") from None
    early_config.add_cleanup(lambda: quietly(server.__exit__))
    if choice != "sqlite":
        # Django's checks connect to every alias, even one that no selected test has set up.
        server.execute("CREATE DATABASE other")
    databases = {"default": server.address("jobs"), "other": server.address("other")}
    os.environ["JOBS_TEST_DATABASES"] = json.dumps(databases)


def quietly(function):
    with redirect_stdout(io.StringIO()):
        return function()


def pytest_collection_modifyitems(config, items):
    database = config.getoption("db")
    config.hook.pytest_deselected(items=[item for item in items if not applies(item, database)])
    items[:] = [item for item in items if applies(item, database)]


def applies(item, database):
    if item.get_closest_marker("once") and database != "sqlite":
        return False
    if item.get_closest_marker("posix") and IS_WINDOWS:
        return False
    return all(database in mark.args for mark in item.iter_markers("only_db"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return refuse_skip(item.config, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return refuse_skip(collector.config, (yield))


def refuse_skip(config, report):
    if report.skipped and config.getoption("no_skips") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"This run allows no skips. {report.longrepr[2]}"
    return report
