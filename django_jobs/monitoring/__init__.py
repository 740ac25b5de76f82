"""How things stand, for the admin, the commands, the metrics and the alerts. It only reads."""

from django_jobs.monitoring.diagnosis import Problem, problems
from django_jobs.monitoring.links import Record, admin_url, record_of
from django_jobs.monitoring.results import Results
from django_jobs.monitoring.status import (
    CAP,
    Count,
    FailureGroup,
    QueueStatus,
    count,
    counts,
    failures,
    queues,
)
from django_jobs.monitoring.workers import WorkerStatus
from django_jobs.monitoring.workers import worker_statuses as workers

__all__ = [
    "CAP",
    "Count",
    "FailureGroup",
    "Problem",
    "QueueStatus",
    "Record",
    "Results",
    "WorkerStatus",
    "admin_url",
    "count",
    "counts",
    "failures",
    "problems",
    "queues",
    "record_of",
    "workers",
]
