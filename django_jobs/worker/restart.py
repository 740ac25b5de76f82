"""Coming back on new code, after `jobs restart` or a saved file."""

from __future__ import annotations

import logging
import os
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import psutil
from django.apps import apps
from django.db import connections
from django.utils import autoreload

logger = logging.getLogger("django_jobs")

# With no databases named, Django 6.1 would connect to them all.
_CHECK = """
import django.core.management
django.setup()
django.core.management.call_command("check", databases=[])
"""


def watch_files(on_change: Callable[[], None]) -> None:
    """Watch what runserver watches, and app code that only a job would import."""

    def receiver(**kwargs: object) -> bool:
        on_change()
        return True

    reloader = autoreload.get_reloader()
    for config in apps.get_app_configs():
        if not Path(config.path).is_relative_to(sysconfig.get_path("purelib")):
            reloader.watch_dir(Path(config.path), "**/*.py")
    autoreload.file_changed.connect(receiver, weak=False)
    autoreload.autoreload_started.send(sender=reloader)
    threading.Thread(target=reloader.run_loop, name="reloader", daemon=True).start()


def restart() -> NoReturn:
    """Replace this process, so that a process manager sees nothing and none is needed."""
    connections.close_all()
    complaint = ""
    while problem := _problem_with_new_code():
        if problem != complaint:
            logger.error("Waiting to restart until the project loads again:\n%s", problem)
        complaint = problem
        time.sleep(2)
    # The helper that multiprocessing started before the last restart has ended since.
    psutil.wait_procs(psutil.Process().children(), timeout=0)
    sys.stdout.flush()
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def _problem_with_new_code() -> str:
    check = subprocess.run(
        [sys.executable, "-c", _CHECK],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        check=False,
    )
    return (check.stderr or "It crashed.") if check.returncode else ""
