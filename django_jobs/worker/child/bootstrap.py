"""A child's first moments. This can be imported before Django is set up, so it imports no model."""

import faulthandler
import io
import json
import os
import signal
import sys
from multiprocessing import spawn

import django
from django.db import connections

from django_jobs.api import conf
from django_jobs.worker import logs
from django_jobs.worker.channel import CHILD, Parent
from django_jobs.worker.child.lifetime import IS_POSIX
from django_jobs.worker.shared_memory import SharedMemory
from django_jobs.worker.signals import STOP_SIGNALS


def serve_if_child() -> None:
    """If a supervisor has started this process, run its jobs and then exit."""
    if CHILD not in os.environ:
        return
    supervisor = Parent(CHILD)
    _isolate(supervisor)
    if not (first_message := supervisor.receive()):
        sys.exit(1)
    plan, threads, memory_name = first_message
    shared = SharedMemory(threads, supervisor.files.get("memory"), memory_name)
    shared.close_file()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    for alias in plan.database_names.keys() & connections.settings.keys():
        connections.settings[alias]["NAME"] = plan.database_names[alias]
    conf.use_flags(plan.flags)
    logs.configure(plan.verbosity)
    logs.guard_streams()

    from django_jobs.worker.child.main import Child

    Child(supervisor, shared).serve(threads)
    sys.exit(0)


def without_entry_point() -> None:
    """The start of a child whose supervisor was not run through a `manage.py`."""
    script, sys.argv = json.loads(sys.argv[1])
    if script:
        # The script may configure Django. It runs under another name than "__main__".
        spawn.import_main_path(script)
    django.setup()
    serve_if_child()


def _isolate(supervisor: Parent) -> None:
    supervisor.die_with_it()
    # systemd and Heroku signal every process, but stopping jobs is the supervisor's decision.
    # Subprocesses would inherit SIG_IGN, and a forked one must not keep the handler.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    if IS_POSIX:
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
        # Both work without the GIL.
        faulthandler.enable(supervisor.files["stacks"])
        faulthandler.register(signal.SIGUSR2, supervisor.files["stacks"])
