"""The Celery app, on Redis or on our broker."""

from celery import Celery
from django.conf import settings

# Its Django support would close the database connection after every task.
app = Celery(
    broker=getattr(settings, "CELERY_BROKER_URL", settings.REDIS_URL),
    include=["benchmarks.queues.celery_"],
    fixups=[],
)
app.conf.task_ignore_result = True
