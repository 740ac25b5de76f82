"""What the page of one job shows."""

from typing import Any

from django.http import HttpRequest

from django_jobs.admin import actions, display
from django_jobs.admin.display import JobDisplay
from django_jobs.models import Batch, Job, Worker
from django_jobs.models.states import Stage
from django_jobs.monitoring import waits

MOST = 100


def context(request: HttpRequest, row: JobDisplay) -> dict[str, Any]:
    job = row.job
    result = Job.objects.filter(pk=job.pk).values_list("result_json", flat=True).first()
    row.redactor.learn_steps(job.steps.values_list("name", "result_json")[:MOST])
    stopped_link = waits.stopped_link(job)
    # A stranded link comes back with the one that stopped, and a workflow has buttons of its own.
    useless = (actions.RETRY if stopped_link else None, actions.RUN_NOW if job.is_waiting else None)
    return {
        "title": str(job),
        "row": row,
        "job": job,
        "actions": [each for each in actions.offered(request, job.state) if each not in useless],
        "stopped_link": stopped_link,
        "result": result and row.stored(result),
        "attempts": [
            (attempt, row.text(attempt.error), row.text(attempt.traceback))
            for attempt in job.history.reverse()[:MOST]
        ],
        "attempt_number": job.earlier_attempts + job.attempts,
        "worker": Worker.objects.filter(pk=job.worker_id or 0).first(),
        "batch": Batch.objects.filter(pk=job.batch_id or 0).first(),
        "links": display.load(_chain_around(job), row.viewer),
        "holders": display.load(_running_under_limit(job), row.viewer),
    }


def _chain_around(job: Job) -> list[int]:
    if job.chain_id is None:
        return []
    near = Job.objects.filter(chain_id=job.chain_id, chain_index__gte=job.chain_index - MOST // 10)
    return list(near.order_by("chain_index").values_list("pk", flat=True)[: MOST // 5])


def _running_under_limit(job: Job) -> list[int]:
    if job.stage != Stage.WAITS_FOR_LIMIT:
        return []
    running = Job.objects.filter(limit_hash=job.limit_hash, stage=Stage.ADMITTED, state="running")
    return list(running.values_list("pk", flat=True)[: MOST // 10])
