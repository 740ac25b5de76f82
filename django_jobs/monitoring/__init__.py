"""How things stand, for the admin, the commands, the metrics and the alerts."""

from django_jobs.monitoring.counting import Count
from django_jobs.monitoring.diagnosis import Problem, problems
from django_jobs.monitoring.failure_groups import FailureGroup, failures
from django_jobs.monitoring.links import Record, admin_url, record_of
from django_jobs.monitoring.status import CAP, QueueStatus, count, counts, queues
from django_jobs.monitoring.workers import WorkerStatus
from django_jobs.monitoring.workers import worker_statuses as workers

__all__ = [
    "CAP",
    "Count",
    "FailureGroup",
    "Problem",
    "QueueStatus",
    "Record",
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
