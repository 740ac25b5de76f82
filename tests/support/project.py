"""Management commands in processes of their own, on the database of the running test."""

import json
import os
import sys
from datetime import timedelta

from django.conf import settings as current
from django.db import connections

from tests.support.processes import ROOT, Process, run

INHERITED = ["DJANGO_JOBS", "CACHES", "DATABASE_ROUTERS", "TIME_ZONE", "USE_TZ"]
ADDRESS = ["ENGINE", "NAME", "HOST", "PORT", "USER"]
DEPRECATIONS_ARE_ERRORS = "error::DeprecationWarning,error::PendingDeprecationWarning"


def environment(settings=None, env=None):
    """The environment in which `tests.settings` gives this test's settings, plus `settings`."""
    databases = {
        alias: {key: connections.settings[alias][key] for key in ADDRESS} for alias in connections
    }
    inherited = {name: getattr(current, name) for name in INHERITED if hasattr(current, name)}
    return {
        **os.environ,
        "DJANGO_SETTINGS_MODULE": "tests.settings",
        "JOBS_TEST_DATABASES": json.dumps(databases),
        "JOBS_TEST_SETTINGS": json.dumps(inherited | (settings or {}), default=_plain),
        "PYTHONPATH": str(ROOT),
        "PYTHONUNBUFFERED": "1",
        "PYTHONWARNINGS": DEPRECATIONS_ARE_ERRORS,
        **{name: str(value) for name, value in (env or {}).items()},
    }


def _plain(value):
    return value.total_seconds() if isinstance(value, timedelta) else os.fspath(value)


def manage(*args, settings=None, env=None, cwd=ROOT, **options):
    """Run a management command to its end and return its `CompletedProcess`."""
    __tracebackhide__ = True
    command = [sys.executable, "-m", "django", *args]
    return run(command, env=environment(settings, env), cwd=cwd, **options)


def start(*args, settings=None, env=None, cwd=ROOT, **options):
    command = [sys.executable, "-m", "django", *args]
    return Process(command, env=environment(settings, env), cwd=cwd, **options)
