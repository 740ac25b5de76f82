"""Bridges to other libraries. Each is imported only in a project that uses its library."""

import sys
from importlib import import_module

from django.conf import settings


def install() -> None:
    """Connect the bridges that must be there from the start. The others are middleware."""
    if "celery" in sys.modules or hasattr(settings, "CELERY_BROKER_URL"):
        import_module(f"{__name__}.celery").install()
