"""Making one job of a message, however often it is delivered."""

from django_jobs.api.calls import Call
from django_jobs.db import clock
from django_jobs.db.connection import write_transaction
from django_jobs.engine import enqueue
from django_jobs.models import Receipt
from django_jobs.utils.text import digest

# SQS keeps a message for 14 days at most.
KEEP = 15 * 86400


def check_writable() -> None:
    """Raise the database's error if it is away or read-only. This changes no row."""
    Receipt.objects.filter(pk="").delete()


def prune_some() -> None:
    """Each new receipt clears away a few old ones, so they need no maintenance task."""
    old = Receipt.objects.filter(received_at__lt=clock.after(-KEEP)).order_by("received_at")
    if hashes := list(old.values_list("pk", flat=True)[:100]):
        Receipt.objects.filter(pk__in=hashes).delete()


def store(key: str) -> bool:
    """Returns False if there already is a receipt with this key."""
    return Receipt.objects.get_or_create({"received_at": clock.now()}, pk=key)[1]


def enqueue_once(message_id: str, call: Call) -> None:
    prune_some()
    with write_transaction():
        if store(digest(message_id)):
            enqueue.one(enqueue.unattended(call))
