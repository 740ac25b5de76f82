"""What long-running commands do before they start."""

from __future__ import annotations

import logging
import time
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db import Error
from django.db.migrations.executor import MigrationExecutor

from django_jobs.db import connection
from django_jobs.utils.text import one_line

logger = logging.getLogger("django_jobs")


class LongRunningCommand(BaseCommand):
    def get_check_kwargs(self, options: Any) -> dict[Any, Any]:
        # From Django 6.1 the checks connect to every database, and crash if one is away.
        return {**super().get_check_kwargs(options), "databases": []}


def require_database(wait: bool) -> None:
    """Return once the queue's database answers and is migrated. Without `wait`, raise instead."""
    complaint = ""
    while problem := _problem():
        if not wait:
            raise CommandError(problem)
        if problem != complaint:
            logger.warning("%s Waiting.", problem)
        complaint = problem
        time.sleep(1)


def _problem() -> str:
    db = connection.current()
    try:
        executor = MigrationExecutor(db)
        if executor.migration_plan(executor.loader.graph.leaf_nodes("django_jobs")):
            return 'The migrations of django_jobs are not applied. Run "manage.py migrate".'
    except Error as error:
        return f"The database does not answer: {one_line(str(error), 300)}"
    finally:
        if not db.in_atomic_block:
            db.close()
    return ""
