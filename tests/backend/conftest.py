from importlib import import_module

import pytest
from django.tasks import signals

from django_jobs.backend import JobsBackend


@pytest.fixture
def tasks(settings):
    settings.TASKS = {
        "default": {"BACKEND": "django_jobs.backend.JobsBackend", "QUEUES": []},
        "immediate": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
    }
    return import_module("tests.apps.tasked.tasks")


@pytest.fixture
def with_options(tasks):
    return import_module("tests.apps.tasked.with_options")


@pytest.fixture
def heard(tasks):
    """The name of each signal that is sent, with the status at that moment."""
    found, names = (
        [],
        {getattr(signals, f"task_{n}"): n for n in ("enqueued", "started", "finished")},
    )

    def note(signal, task_result, **kwargs):
        found.append(f"{names[signal]} {task_result.status}")

    for signal in names:
        signal.connect(note, sender=JobsBackend)
    yield found
    for signal in names:
        signal.disconnect(note, sender=JobsBackend)
