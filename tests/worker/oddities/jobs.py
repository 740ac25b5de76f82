import os

from django.db import OperationalError

from django_jobs.store.claims import Outlook

true_claim = Outlook.claim


def claim_and_lose_the_answer(*args):
    Outlook.claim = true_claim
    true_claim(*args)
    raise OperationalError("The answer was lost.")


if os.environ.get("LOSE_A_CLAIM"):
    Outlook.claim = claim_and_lose_the_answer
