"""An app that makes a worker's surroundings odd, as the environment asks."""

import logging
import os
import time

from tests.apps.worker import stage

if "DJANGO_JOBS_CHILD" in os.environ and stage.is_cued("break the children"):
    raise ImportError("The children cannot load this.")

if skew := float(os.environ.get("CLOCK_SKEW", 0)):
    from datetime import timedelta

    from django.utils import timezone

    true_time, true_now = time.time, timezone.now
    time.time = lambda: true_time() + skew
    timezone.now = lambda: true_now() + timedelta(seconds=skew)


class ErrorTracker(logging.Handler):
    """Reads records as Sentry does."""

    def emit(self, record):
        if record.exc_info:
            stage.note(
                "tracked", error=repr(record.exc_info[1]), has_frames=bool(record.exc_info[2])
            )
