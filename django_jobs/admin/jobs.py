"""The job list and the job page."""

from __future__ import annotations

from typing import Any

from django.contrib import messages
from django.core.exceptions import BadRequest, PermissionDenied
from django.db.models import Max
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from django_jobs import monitoring, registry
from django_jobs.admin import actions, shown
from django_jobs.admin.base import PageAdmin
from django_jobs.admin.listing import Filters, Page, clean_id
from django_jobs.models import Batch, Job, PausedQueue, State, Worker
from django_jobs.models.job import ENDED, Stage
from django_jobs.monitoring.trouble import no_worker
from django_jobs.store import workers

MOST = 100


class JobAdmin(PageAdmin):
    routes = ("changelist", "change", "history")

    def get(self, request: HttpRequest) -> HttpResponse:
        filters = Filters(request.GET)
        newest = Job.objects.aggregate(id=Max("pk"))["id"]
        page = filters.page(self.get_queryset(request)) if filters.is_valid() else Page([])
        given, counts = filters.given, monitoring.counts()
        state, narrowed = given.get("state", ""), bool(given.keys() - {"state"})
        everyone = monitoring.workers()
        queues = monitoring.queues(everyone)
        names = {definition.name for definition in registry.definitions.values()}
        return self.render(
            request,
            "jobs.html",
            filters=filters,
            given=given,
            narrowed=narrowed,
            problems=[] if any(worker.alive for worker in everyone) else [no_worker()],
            tabs=[(value, label, counts[value]) for value, label in State.choices],
            names=sorted((names | {given.get("name", "")}) - {""}),
            queues=sorted({given.get("queue", ""), *(queue.name for queue in queues)} - {""}),
            page=page,
            total=page.total if narrowed else counts.get(state),
            rows=shown.load(page.ids, self.admin_site),
            actions=actions.offered(request, state),
            newest=newest,
        )

    def post(self, request: HttpRequest) -> HttpResponse | None:
        action, filters = actions.requested(request), Filters(request.GET)
        ids = list(map(clean_id, request.POST.getlist("id")))
        if not filters.is_valid():
            raise BadRequest(filters.errors.as_text())
        jobs, everything = self.get_queryset(request), "everything" in request.POST
        if newest := clean_id(request.POST.get("newest")):
            # Jobs that arrived after the page was drawn are not what the user chose.
            jobs = jobs.filter(pk__lte=newest)
        routine = action is actions.RETRY and filters.given.get("state") == "failed"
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
                rows=[] if everything else shown.load(ids, self.admin_site),
                posted=[item for item in request.POST.lists() if item[0] != "csrfmiddlewaretoken"],
            )
        elif everything:
            action.on_all(request, filters.everything(jobs), urlencode(filters.given))
        else:
            action.on_each(request, filters.narrow(jobs).filter(pk__in=ids))
        return None

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if request.method == "POST" or not self.has_view_permission(request):
            raise PermissionDenied
        wanted = [int(object_id)] if object_id.isdecimal() and len(object_id) < 19 else []
        ids = list(self.get_queryset(request).filter(pk__in=wanted).values_list("pk", flat=True))
        if not (found := shown.load(ids, self.admin_site)):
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
            result=result and row.stored(result, job.name.rpartition(".")[2]),
            steps=[(s, row.stored(s.result_json, s.name)) for s in job.steps.all()[:MOST]],
            attempts=[
                (attempt, (attempt.finished_at - attempt.started_at).total_seconds())
                for attempt in job.history.reverse()[:MOST]
            ],
            worker=Worker.objects.filter(pk=job.worker_id or 0).first(),
            batch=Batch.objects.filter(pk=job.batch_id or 0).first(),
            links=shown.load(_chain_around(job), self.admin_site),
            reason=reason,
            holders=shown.load(holders, self.admin_site),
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
        if not any(worker.serves(job.queue_name) for worker in workers.live()):
            return _("No live worker serves its queue."), []
        return _("It waits for a free worker."), []
    if job.state != "blocked":
        return "", []
    if job.stage == Stage.WAITS_FOR_LIMIT:
        through = others.filter(limit_hash=job.limit_hash or "", stage=Stage.THROUGH)
        return _("It waits for a place under its limit."), list(through[:10])
    if job.stage == Stage.WAITS_FOR_KEY:
        holding = (Stage.THROUGH, Stage.BETWEEN_ATTEMPTS)
        holder = others.filter(key_hash=job.key_hash or "", stage__range=holding)
        return _("It waits for its turn among the jobs with the same key."), list(holder[:1])
    return _("It waits for the earlier links of its chain."), []
