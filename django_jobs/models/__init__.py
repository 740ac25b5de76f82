from django_jobs.models.alerts import Alert, Lease
from django_jobs.models.attempts import Attempt
from django_jobs.models.batch import Batch
from django_jobs.models.job import Job
from django_jobs.models.limits import LimitState
from django_jobs.models.mail import MailChunk
from django_jobs.models.receipts import Receipt
from django_jobs.models.schedules import Schedule
from django_jobs.models.start_marks import StartMark
from django_jobs.models.states import State
from django_jobs.models.statistics import Statistic, Watermark
from django_jobs.models.timer_scans import TimerRules, TimerScan
from django_jobs.models.timers import Timer
from django_jobs.models.workers import PausedQueue, Worker
from django_jobs.models.workflows import Signal, Step

__all__ = [
    "Alert",
    "Attempt",
    "Batch",
    "Job",
    "Lease",
    "LimitState",
    "MailChunk",
    "PausedQueue",
    "Receipt",
    "Schedule",
    "Signal",
    "StartMark",
    "State",
    "Statistic",
    "Step",
    "Timer",
    "TimerRules",
    "TimerScan",
    "Watermark",
    "Worker",
]
