"""The job list and the job page."""

from __future__ import annotations

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from django_jobs import monitoring
from django_jobs.admin import actions, display
from django_jobs.admin.base import PageAdmin
from django_jobs.admin.filters import Filters, Page, as_drawn, clean_id
from django_jobs.api import registry
from django_jobs.engine import liveness
from django_jobs.models import Batch, Job, PausedQueue, State, Worker
from django_jobs.models.job import ENDED, Stage

MOST = 100


class JobAdmin(PageAdmin):
    routes = ("changelist", "change", "history")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Job]:
        # The stock history page loads a job, and must not trip over a column that holds garbage.
        return super().get_queryset(request).only("name", "state")

    def get(self, request: HttpRequest) -> HttpResponse:
        filters = Filters(request.GET)
        page = filters.page(self.get_queryset(request)) if filters.is_valid() else Page([])
        given, counts = filters.given, monitoring.counts()
        state, narrowed = given.get("state", ""), bool(given.keys() - {"state"})
        queues = monitoring.queues()
        names = {definition.name for definition in registry.definitions.values()}
        return self.render(
            request,
            "jobs.html",
            filters=filters,
            given=given,
            narrowed=narrowed,
            tabs=[(value, label, counts[value]) for value, label in State.choices],
            names=sorted((names | {given.get("name", "")}) - {""}),
            queues=sorted({given.get("queue", ""), *(queue.name for queue in queues)} - {""}),
            page=page,
            total=page.total if narrowed else counts.get(state),
            rows=display.load(page.ids, self.admin_site),
            actions=actions.offered(request, state),
        )

    def post(self, request: HttpRequest) -> HttpResponse | None:
        action, filters = actions.requested(request), Filters(request.GET)
        ids = list(map(clean_id, request.POST.getlist("id")))
        if not filters.is_valid():
            raise BadRequest(filters.errors.as_text())
        jobs, everything = self.get_queryset(request), "everything" in request.POST
        state = filters.given.get("state")
        routine = action is actions.RETRY and state == "failed"
        drastic = action is actions.DELETE or (everything and not routine)
        if not (ids or everything):
            messages.warning(request, _("Select some jobs first."))
        elif drastic and "confirmed" not in request.POST:
            return self.render(
                request,
                "confirm.html",
                title=_("Are you sure?"),
                action=action,
                given=filters.given,
                everything=everything,
                rows=[] if everything else display.load(ids, self.admin_site),
                posted=[item for item in request.POST.lists() if item[0] != "csrfmiddlewaretoken"],
            )
        elif everything:
            jobs = as_drawn(jobs, state, request.POST.get("drawn"))
            action.on_all(request, filters.everything(jobs), urlencode(filters.given))
        else:
            action.on_each(request, filters.narrow(jobs).filter(pk__in=ids))
        return None

    def get_one(self, request: HttpRequest, object_id: str) -> HttpResponse:
        wanted = [int(object_id)] if object_id.isdecimal() and len(object_id) < 19 else []
        ids = list(self.get_queryset(request).filter(pk__in=wanted).values_list("pk", flat=True))
        if not (found := display.load(ids, self.admin_site)):
            text = _("There is no job #%s. It may have been pruned or deleted.")
            messages.warning(request, text % object_id)
            return HttpResponseRedirect(self.url("job_changelist"))
        row, job = found[0], found[0].job
        result = Job.objects.filter(pk=job.pk).values_list("result_json", flat=True).first()
        reason, holders = _waiting_for(job)
        return self.render(
            request,
            "job.html",
            title=str(job),
            row=row,
            job=job,
            ended=job.state in ENDED,
            actions=actions.offered(request, job.state),
            result=result and row.stored(result),
            steps=[(s, row.stored(s.result_json, s.name)) for s in job.steps.all()[:MOST]],
            attempts=job.history.reverse()[:MOST],
            worker=Worker.objects.filter(pk=job.worker_id or 0).first(),
            batch=Batch.objects.filter(pk=job.batch_id or 0).first(),
            links=display.load(_chain_around(job), self.admin_site),
            reason=reason,
            holders=display.load(holders, self.admin_site),
        )


def _chain_around(job: Job) -> list[int]:
    if job.chain_id is None:
        return []
    near = Job.objects.filter(chain_id=job.chain_id, chain_index__gte=job.chain_index - MOST // 10)
    return list(near.order_by("chain_index").values_list("pk", flat=True)[: MOST // 5])


def _waiting_for(job: Job) -> tuple[str, list[int]]:
    """Why the job is not running or has not ended, and the jobs that stand in its way."""
    others = Job.objects.exclude(pk=job.pk).values_list("pk", flat=True)
    if job.state == "running" and job.stop_request:
        return _("It has been asked to stop, and its worker is stopping it."), []
    if job.state == "scheduled":
        return _("It waits for its next attempt.") if job.attempts else _("It is not due yet."), []
    if job.state == "queued":
        if PausedQueue.objects.filter(name=job.queue_name).exists():
            return _("Its queue is paused."), []
        if not any(worker.serves(job.queue_name) for worker in liveness.live()):
            return _("No live worker serves its queue."), []
        return _("It waits for a free worker."), []
    if job.state != "blocked":
        return "", []
    if job.stage == Stage.WAITS_FOR_LIMIT:
        through = others.filter(limit_hash=job.limit_hash or "", stage=Stage.ADMITTED)
        return _("It waits for a place under its limit."), list(through[:10])
    if job.stage == Stage.WAITS_FOR_KEY:
        holding = (Stage.ADMITTED, Stage.BETWEEN_ATTEMPTS)
        holder = others.filter(key_hash=job.key_hash or "", stage__range=holding)
        return _("It waits for its turn among the jobs with the same key."), list(holder[:1])
    return _("It waits for the earlier links of its chain."), []
