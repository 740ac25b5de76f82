import os
import threading

from django.db import OperationalError

from django_jobs.engine import promote, record
from django_jobs.store.claims import QueueCursor
from django_jobs.worker import health
from django_jobs.worker.supervisor import Supervisor
from tests.apps.worker import stage

true_claim = QueueCursor.claim


def claim_and_lose_the_answer(*args, **kwargs):
    QueueCursor.claim = true_claim
    true_claim(*args, **kwargs)
    raise OperationalError("The answer was lost.")


if os.environ.get("LOSE_A_CLAIM"):
    QueueCursor.claim = claim_and_lose_the_answer

if os.environ.get("IMPATIENT"):
    health.STUCK_AFTER, health.GIVE_UP_AFTER = 0.5, 2


def break_on_cue(module, name, cue, fault):
    """While the cue is given, the function does `fault` first."""
    function = getattr(module, name)

    def broken(*args, **kwargs):
        if stage.is_cued(cue):
            fault()
        return function(*args, **kwargs)

    setattr(module, name, broken)


def hang_once():
    (stage.directory() / "hang the claimer").unlink()
    threading.Event().wait()


def age_on_cue(supervisor, reason_to_stop=Supervisor._reason_to_stop):
    if stage.is_cued("let an hour pass"):
        supervisor._began -= 3600
    return reason_to_stop(supervisor)


Supervisor._reason_to_stop = age_on_cue
break_on_cue(promote, "promote_due", "break admission", lambda: 1 / 0)
break_on_cue(record, "record", "hold the recorder", lambda: stage.await_cue("free the recorder"))
break_on_cue(QueueCursor, "poll", "hang the claimer", hang_once)
