"""What long-running commands do before they start."""

import logging
import sys
import time
from collections.abc import Callable
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db import Error
from django.db.migrations.executor import MigrationExecutor

from django_jobs.db import connection, sessions
from django_jobs.utils.text import one_line

logger = logging.getLogger("django_jobs")


class LongRunningCommand(BaseCommand):
    def get_check_kwargs(self, options: Any) -> dict[Any, Any]:
        # The checks would connect to every database, and crash if one is away.
        return {**super().get_check_kwargs(options), "databases": []}


def chosen_verbosity(options: dict[str, Any]) -> int | None:
    """None if it is only Django's default, which must not override the project's LOGGING."""
    was_typed = any(argument.startswith(("-v", "--verbosity")) for argument in sys.argv[2:])
    return options["verbosity"] if was_typed or options["verbosity"] != 1 else None


def require_database(wait: bool, on_wait: Callable[[str], None] | None = None) -> None:
    """Return once the queue's database answers and is migrated. Without `wait`, raise instead."""
    complaint = ""
    while problem := _problem():
        if not wait:
            raise CommandError(problem)
        if problem != complaint:
            logger.warning("%s Waiting.", problem)
        if on_wait:
            on_wait(problem)
        complaint = problem
        time.sleep(1)


def _problem() -> str:
    """What waiting may cure. Anything else raises."""
    db: Any = connection.current()
    usual = db.settings_dict
    if db.vendor != "sqlite":
        # Or a server that does not answer would keep this first connection waiting for minutes.
        options = {"connect_timeout": connection.CONNECT_TIMEOUT} | usual["OPTIONS"]
        db.settings_dict = usual if options.get("pool") else usual | {"OPTIONS": options}
    try:
        if unsupported := sessions.unsupported(db):
            raise CommandError(unsupported)
        executor = MigrationExecutor(db)
        if executor.migration_plan(executor.loader.graph.leaf_nodes("django_jobs")):
            return 'The migrations of django_jobs are not applied. Run "manage.py migrate".'
    except Error as error:
        return f"The database does not answer: {one_line(str(error), 300)}"
    finally:
        db.settings_dict = usual
        if not db.in_atomic_block:
            db.close()
    return ""
