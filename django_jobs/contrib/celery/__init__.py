"""Celery's tasks as jobs, for a project whose broker is `django-jobs://`.

Celery itself does the work at both ends. It publishes through a kombu transport of ours, which
stores each message as a job under the task's name. A worker hands that message to Celery's own
tracer, which calls the task, its callbacks and its result backend.

This file does not import Celery, so that it can say when Celery is missing.
"""

import re
from importlib import import_module
from importlib.util import find_spec

from django.conf import settings
from django.core import checks

SCHEME = "django-jobs"
TRANSPORT = f"{__name__}.transport:Transport"


def is_ours(url: object) -> bool:
    return isinstance(url, str) and url.strip().lower().startswith(f"{SCHEME}:")


def is_requested() -> bool:
    """Whether the project's settings name our broker."""
    return is_ours(getattr(settings, "CELERY_BROKER_URL", None))


def install() -> None:
    """Offer the broker to the project's Celery apps. One on another broker notices nothing."""
    checks.register(check_setting, "django_jobs")
    if find_spec("celery"):
        import_module(f"{__name__}.startup").connect()


def check_setting(**kwargs: object) -> list[checks.CheckMessage]:
    url = str(getattr(settings, "CELERY_BROKER_URL", ""))
    if is_ours(url) and not find_spec("celery"):
        message = f'CELERY_BROKER_URL is "{SCHEME}://", but Celery is not installed.'
        return [checks.Error(message, 'Install the extra "celery".', id="django_jobs.E060")]
    # Celery would take such a value for the host of an AMQP broker.
    if url.lower() != f"{SCHEME}://" and re.fullmatch(
        r"\s*django[-_ ]?jobs[:/\s]*", url, re.IGNORECASE
    ):
        message = f"CELERY_BROKER_URL is {url!r}, which names no broker."
        return [checks.Error(message, f'Write "{SCHEME}://".', id="django_jobs.E062")]
    return []
