"""The job list with its actions, the job page, and enqueueing a job."""

from math import ceil

from django.contrib import messages
from django.contrib.admin.models import ADDITION
from django.core.exceptions import BadRequest
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, path, reverse
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from django_jobs import monitoring
from django_jobs.admin import actions, confirming, display, job_page, workflows
from django_jobs.admin.base import PAGE_SIZE, PageAdmin, act_once, log, may
from django_jobs.admin.enqueueing import EnqueueForm
from django_jobs.admin.filters import Filters, Page, as_drawn, clean_id
from django_jobs.admin.search_terms import TEXT_COLUMNS
from django_jobs.admin.selection import Selection
from django_jobs.api import registry
from django_jobs.models import Job, State
from django_jobs.monitoring.status import queue_names


class JobAdmin(PageAdmin):
    routes = ("changelist", "change", "history")

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.enqueue_view)
        return [path("enqueue/", view, name="django_jobs_job_enqueue"), *super().get_urls()]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Job]:
        # The stock history page loads a job, and must not trip over a column that holds garbage.
        return super().get_queryset(request).only("name", "state")

    def get(self, request: HttpRequest) -> HttpResponse:
        viewer, jobs = self.viewer(request), self.get_queryset(request)
        filters = Filters(request.GET, viewer)
        page = filters.page(jobs) if filters.is_valid() else Page([])
        given = filters.given
        state, narrowed = given.get("state", ""), bool(given.keys() - {"state"})
        counts = {} if narrowed else monitoring.counts()
        total = page.total if narrowed else counts.get(state)
        if filters.is_valid() and not page.ids and (url := _instead(request, filters, jobs, total)):
            return HttpResponseRedirect(url)
        names = {definition.name for definition in registry.definitions.values()}
        return self.render(
            request,
            "jobs.html",
            filters=filters,
            given=given,
            narrowed=narrowed,
            tabs=[(value, label, counts.get(value)) for value, label in State.choices],
            names=sorted((names | {given.get("name", "")}) - {""}),
            queues=sorted({given.get("queue", ""), *queue_names()} - {""}),
            page=page,
            total=total,
            rows=display.load(page.ids, viewer),
            actions=actions.offered(request, state),
        )

    def post(self, request: HttpRequest) -> HttpResponse | None:
        if request.POST.get("action") in workflows.ACTIONS:
            workflows.post(request, self.get_queryset(request))
            return None
        action, filters = actions.requested(request), Filters(request.GET, self.viewer(request))
        ids = list(map(clean_id, request.POST.getlist("id")))
        if not filters.is_valid():
            raise BadRequest(filters.errors.as_text())
        jobs, state = self.get_queryset(request), filters.given.get("state")
        if "everything" in request.POST:
            jobs = as_drawn(jobs, state, request.POST.get("drawn"))
            # Retrying failed jobs is routine, as long as the page has said how many they are.
            is_routine = action is actions.RETRY and state == "failed"
            return confirming.act_on_all(
                self,
                request,
                action,
                filters.everything(jobs),
                filters.given,
                must_confirm=not is_routine or "uncounted" in request.POST,
            )
        picked = filters.narrow(jobs).filter(pk__in=ids)
        if not ids:
            messages.warning(request, _("Select some jobs first."))
        elif action is actions.DELETE and "confirmed" not in request.POST:
            return confirming.ask(self, request, action, Selection.of([picked], action.states))
        else:
            action.on_each(request, picked)
        return None

    def get_one(self, request: HttpRequest, object_id: str) -> HttpResponse:
        wanted = [int(object_id)] if object_id.isdecimal() and len(object_id) < 19 else []
        ids = list(self.get_queryset(request).filter(pk__in=wanted).values_list("pk", flat=True))
        if not (found := display.load(ids, self.viewer(request))):
            text = _("There is no job #%s. It may have been pruned or deleted.")
            messages.warning(request, text % object_id)
            return HttpResponseRedirect(self.url("job_changelist"))
        timeline = workflows.context(request, found[0], self.get_queryset(request))
        return self.render(request, "job.html", **job_page.context(request, found[0]), **timeline)

    def enqueue_view(self, request: HttpRequest) -> HttpResponse:
        for codename in ("view_job", "enqueue_job"):
            if not (self.admin_site.is_registered(Job) and may(request, codename)):
                return self.refuse(request, codename)
        if request.method == "POST":
            return act_once(request, self._enqueue)
        return self._enqueue(request)

    def _enqueue(self, request: HttpRequest) -> HttpResponse:
        data = request.POST if request.method == "POST" else None
        form = EnqueueForm(
            data, viewer=self.viewer(request), initial={"job": request.GET.get("name")}
        )
        if not (job := form.is_valid() and form.enqueue()):
            return self.render(request, "enqueue.html", title=_("Enqueue a job"), form=form)
        text = _("Enqueued %s.") % job
        messages.success(request, text)
        log(request, Job, {job.pk: str(job)}, text, ADDITION)
        site = self.admin_site.name
        url = reverse("admin:django_jobs_job_change", args=[job.pk], current_app=site)
        return HttpResponseRedirect(url)


def _instead(
    request: HttpRequest, filters: Filters, jobs: QuerySet[Job], total: int | None
) -> str | None:
    """Where to go rather than show an empty list, if what the user is after is elsewhere."""
    given, query = filters.given, filters.query
    if (number := filters.cleaned_data["p"] or 1) > 1:
        size = monitoring.count(jobs) if total is None else total
        last = min(number - 1, max(ceil(size / PAGE_SIZE), 1))
        return f"{request.path}?{urlencode(given | {'p': last})}"
    job_id = query.job_id
    if job_id and given.keys() - {"q"} and any(map(query.matches, _whole(jobs, job_id))):
        messages.info(request, _("Job #%s is outside the filters, so they were cleared.") % job_id)
        return f"{request.path}?{urlencode({'q': given['q']})}"
    return None


def _whole(jobs: QuerySet[Job], job_id: int) -> QuerySet[Job]:
    return jobs.filter(pk=job_id).only("payload", *TEXT_COLUMNS)
