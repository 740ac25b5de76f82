import logging

import pytest
from django.tasks.signals import task_finished
from django.utils.log import RequireDebugTrue

from django_jobs.testing import run_jobs

pytestmark = pytest.mark.django_db


@pytest.fixture
def log(monkeypatch):
    """The lines that reach a handler like the console's in Django's default logging."""
    lines, handler, logger = [], logging.Handler(logging.INFO), logging.getLogger("django.tasks")
    handler.emit = lambda record: lines.append(record.getMessage().rpartition("=")[2])
    handler.addFilter(RequireDebugTrue())
    monkeypatch.setattr(logger, "handlers", [handler])
    monkeypatch.setattr(logger, "propagate", False)
    return lines


@pytest.mark.parametrize("debug", [False, True])
def test_djangos_lines_appear_where_its_logging_would_show_them(tasks, log, settings, debug):
    result, settings.DEBUG = tasks.add.enqueue(1, b=2), debug
    run_jobs()
    result.refresh()
    assert result.return_value == 3
    assert log == (["RUNNING", "SUCCESSFUL"] if debug else [])


def test_a_handler_that_takes_every_line_gets_them(tasks, log):
    logging.getLogger("django.tasks").handlers[0].filters.clear()
    tasks.add.enqueue(1)
    run_jobs()
    assert log == ["RUNNING", "SUCCESSFUL"]


def test_a_receiver_of_the_end_alone_gets_the_whole_result(tasks, log):
    found = []

    def note(task_result, **kwargs):
        found.append(task_result)

    task_finished.connect(note)
    enqueued = tasks.add.enqueue(1, b=2)
    run_jobs()
    task_finished.disconnect(note)

    [result] = found
    assert (result.id, result.args, result.kwargs) == (enqueued.id, [1], {"b": 2})
    assert (result.return_value, result.attempts) == (3, 1)
    assert enqueued.enqueued_at == result.enqueued_at <= result.started_at <= result.finished_at


@pytest.mark.parametrize("fail", [False, True])
def test_a_task_may_change_its_own_arguments(tasks, log, fail):
    found = []

    def note(task_result, **kwargs):
        found.append(task_result.args)

    task_finished.connect(note)
    result = tasks.spoil.enqueue({}, fail=fail)
    run_jobs(raise_errors=False)
    task_finished.disconnect(note)

    result.refresh()
    assert [error.exception_class for error in result.errors] == ([KeyError] if fail else [])
    assert found == [[{}]]
