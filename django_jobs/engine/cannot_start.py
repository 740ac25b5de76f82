"""The outcomes of a claimed job that must not start."""

from django_jobs.api import registry
from django_jobs.api.options import Options
from django_jobs.db import clock
from django_jobs.engine.running_job import RunningJob
from django_jobs.store.outcomes import Kind, Outcome
from django_jobs.utils.durations import spell
from django_jobs.utils.text import one_line

# Seconds until a job that this worker's code does not fit is offered again, maybe to newer code.
PUT_BACK_FOR = 5


def unknown(name: str) -> Outcome:
    kind = Kind.FATAL if registry.is_foreign(name) else Kind.UNKNOWN
    message = f'No job is called "{one_line(name)}". If it was renamed, give it aliases=[...].'
    return Outcome(kind, "Unknown job", message, delay=PUT_BACK_FOR)


def unknown_arguments(error: TypeError) -> Outcome:
    message = one_line(f"The stored arguments do not fit {error}", 1000)
    return Outcome(Kind.UNKNOWN, "Unknown arguments", message, delay=PUT_BACK_FOR)


def out_of_time(job: RunningJob, options: Options) -> Outcome | None:
    """The outcome of a job that has no attempts left or has expired, and None for any other."""
    claimed = job.claimed
    if job.attempt > options.max_attempts:
        message = f"It had already used its {options.max_attempts} attempts."
        return Outcome(Kind.EXHAUSTED, "No attempts left", message)
    if options.expires and job.attempt == 1 and not claimed.uncharged_starts:
        late = (clock.now() - clock.read(claimed.run_after)).total_seconds()
        if late > options.expires:
            message = f"Expired: it had not started {spell(options.expires)} after it fell due."
            return Outcome(Kind.EXPIRED, "Expired", message)
    if "expires_at" in job.envelope and job.envelope["expires_at"] < clock.now():
        return Outcome(Kind.EXPIRED, "Expired", "Expired: the deadline of this call had passed.")
    return None
