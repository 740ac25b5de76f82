"""The worker's log."""

from __future__ import annotations

import logging

logger = logging.getLogger("django_jobs")


def configure(verbosity: int) -> None:
    """Log to standard error, unless the project's LOGGING already sends our records somewhere."""
    logger.setLevel(logging.WARNING if verbosity == 0 else logging.INFO)
    # A child has this logger before LOGGING is applied, which by default disables existing ones.
    logger.disabled = False
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger.addHandler(handler)
