"""Pausing and resuming queues."""

from django_jobs.api.options import clean_queue_name
from django_jobs.models import Job, PausedQueue
from django_jobs.store.wakeups import notify


def pause(queue_name: str) -> bool:
    """Keep workers from starting the queue's jobs. Returns False if it was paused already."""
    name = clean_queue_name(queue_name, "A queue's name")
    return PausedQueue.objects.get_or_create(name=name)[1]


def resume(queue_name: str) -> bool:
    name = clean_queue_name(queue_name, "A queue's name")
    was_paused, _ = PausedQueue.objects.filter(name=name).delete()
    waiting = Job.objects.filter(state="queued", queue_name=name).count() if was_paused else 0
    notify({name: waiting})
    return bool(was_paused)
