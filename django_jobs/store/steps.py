"""What a running job stores about itself: its progress and its steps."""

from __future__ import annotations

from collections.abc import Sequence

from django_jobs.db import clock
from django_jobs.db.connection import chunks, short_transaction
from django_jobs.db.dialects import dialect
from django_jobs.exceptions import Stopped
from django_jobs.models import Step
from django_jobs.store import rows
from django_jobs.utils.text import digest, printable

# By job id: the claim, and how much of how much is done.
ProgressById = dict[int, tuple[int, int, int]]


def save_progress(progress: ProgressById) -> None:
    sql = dialect()
    with short_transaction():
        found = rows.select("id, claim", progress, sql.for_update(wait=False))
        if ids := [job_id for job_id, claim in found if claim == progress[job_id][0]]:
            _, done, total = zip(*(progress[job_id] for job_id in ids), strict=True)
            sql.update(ids, {"progress_done": done, "progress_total": total})


def clear_progress(ids: Sequence[int]) -> None:
    for chunk in chunks(ids):
        nothing = [None] * len(chunk)
        dialect().update(chunk, {"progress_done": nothing, "progress_total": nothing})


def saved_step(job_id: int, name: str) -> str | None:
    steps = Step.objects.filter(job=job_id, name_hash=digest(name))
    return steps.values_list("result_json", flat=True).first()


def save_step(job_id: int, claim: int, name: str, result_json: str) -> None:
    """Keep the result even from a run that has been given up, so that its successor finds it."""
    claims = [found for (found,) in rows.select("claim", [job_id])]
    step = Step(
        job_id=job_id,
        name=printable(name, 255),
        name_hash=digest(name),
        result_json=result_json,
        finished_at=clock.now(),
    )
    if claims:
        Step.objects.bulk_create([step], ignore_conflicts=True)
    if claims != [claim]:
        raise Stopped("The job is no longer this worker's.")
