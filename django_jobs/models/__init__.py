from django_jobs.models.alerts import Alert, AlertHold
from django_jobs.models.batch import Batch
from django_jobs.models.job import Attempt, Job, State, Step
from django_jobs.models.receipts import Receipt
from django_jobs.models.schedules import Schedule
from django_jobs.models.statistics import Bookmark, Statistic
from django_jobs.models.timers import GateTimer
from django_jobs.models.workers import PausedQueue, Worker

__all__ = [
    "Alert",
    "AlertHold",
    "Attempt",
    "Batch",
    "Bookmark",
    "GateTimer",
    "Job",
    "PausedQueue",
    "Receipt",
    "Schedule",
    "State",
    "Statistic",
    "Step",
    "Worker",
]
