import os

from django.db import OperationalError

from django_jobs.store.claims import QueueCursor

true_claim = QueueCursor.claim


def claim_and_lose_the_answer(*args):
    QueueCursor.claim = true_claim
    true_claim(*args)
    raise OperationalError("The answer was lost.")


if os.environ.get("LOSE_A_CLAIM"):
    QueueCursor.claim = claim_and_lose_the_answer
