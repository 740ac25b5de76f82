"""Background jobs for Django, triggered by your models and stored in your database."""

import sys

from django_jobs.utils import lazy_imports

if sys.get_lazy_imports() == "all":
    lazy_imports.exempt_this_package()

from django_jobs.api.calls import Call
from django_jobs.api.current_job import current_job
from django_jobs.api.definitions import enqueue, enqueue_many, job
from django_jobs.api.limits import Limit
from django_jobs.api.workflows import batch, chain
from django_jobs.events import Events, On, suppress_events, watch
from django_jobs.events.declarations import At
from django_jobs.exceptions import (
    Fail,
    JobFailed,
    PayloadError,
    Retry,
    Snooze,
    Stopped,
    UnknownJobError,
)
from django_jobs.scheduler.declarations import schedule
from django_jobs.serialization.event import OMITTED, Event
from django_jobs.signals import job_failed

__all__ = [
    "OMITTED",
    "At",
    "Call",
    "Event",
    "Events",
    "Fail",
    "JobFailed",
    "Limit",
    "On",
    "PayloadError",
    "Retry",
    "Snooze",
    "Stopped",
    "UnknownJobError",
    "batch",
    "chain",
    "current_job",
    "enqueue",
    "enqueue_many",
    "job",
    "job_failed",
    "schedule",
    "suppress_events",
    "watch",
]
