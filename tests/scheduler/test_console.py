"""A command that works from a shell works as a schedule."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from django_jobs import schedule
from django_jobs.scheduler import declarations
from tests.scheduler.test_checks import errors

pytestmark = pytest.mark.once


def output_of(command):
    schedule("habit", command=command, every=60)
    return declarations.declared["habit"].target()


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("shell_habits options --force-color -v 2", '"verbosity": 2'),
        ("python -m django shell_habits argv '>' x", "manage.py shell_habits argv > x"),
        ("shell_habits bytes", "é!"),
        ("shell_habits streams", "wrapped\nstill open"),
        ("shell_habits subprocess", "ran"),
        ("shell_habits --help", "usage: manage.py shell_habits"),
        ("own_parser --any thing", "--any thing"),
    ],
)
def test_it_finds_what_a_shell_gives_it(command, says):
    before = sys.argv
    assert says in output_of(command)
    assert sys.argv is before


def test_it_may_set_signal_handlers_in_a_worker_with_threads(monkeypatch):
    monkeypatch.setattr(signal, "signal", signal.signal)
    with ThreadPoolExecutor() as pool:
        assert pool.submit(output_of, "shell_habits signals").result() == "trapped\n"


@pytest.mark.parametrize(
    "rest", ["> out.txt", "2>&1", ">>log", "| mail ops", "&& check", "; check"]
)
def test_what_only_a_shell_could_do_is_a_check_error(rest):
    schedule("habit", command=f"refresh_rates {rest}", every=60)
    [error] = errors()
    assert "No shell reads" in error.msg
