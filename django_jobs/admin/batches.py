"""The batches: their progress, cancel and retry."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _

from django_jobs.admin import actions
from django_jobs.admin.base import PAGE_SIZE, PageAdmin, log, may
from django_jobs.admin.filters import clean_id
from django_jobs.models import Batch, Job


class BatchAdmin(PageAdmin):
    view_permission = "view_batch"

    def get(self, request: HttpRequest) -> HttpResponse:
        batches = (
            self.get_queryset(request)
            .filter(parent_id=None)
            .defer("callbacks_json")
            .order_by("-pk")
        )
        if before := clean_id(request.GET.get("before")):
            batches = batches.filter(pk__lt=before)
        found = list(batches[: PAGE_SIZE + 1])
        older = found[PAGE_SIZE - 1].pk if found[PAGE_SIZE:] else None
        return self.render(request, "batches.html", batches=found[:PAGE_SIZE], older=older)

    def get_one(self, request: HttpRequest, object_id: str) -> HttpResponse:
        batch_id = clean_id(object_id) or 0
        if may(request, "view_job"):
            return HttpResponseRedirect(f"{self.url('job_changelist')}?batch={batch_id}")
        return HttpResponseRedirect(f"{self.url('batch_changelist')}?before={batch_id + 1}")

    def post(self, request: HttpRequest) -> None:
        action = actions.requested(request, [actions.RETRY, actions.CANCEL])
        batch_id = clean_id(request.POST.get("batch"))
        if (batch := self.get_queryset(request).filter(pk=batch_id).first()) is None:
            messages.warning(request, _("This batch has been pruned or deleted."))
            return
        if action is actions.CANCEL:
            deleted, count = 0, batch.cancel()
            stopping = min(count, Job.objects.filter(state="running", batch=batch).count())
        else:
            deleted, count, stopping = sum(batch.count_deleted()), batch.retry(), 0
        if deleted:
            messages.success(request, _("The batch goes on without its deleted jobs."))
        if count or not deleted:
            action.tell(request, count, stopping)
        if count or deleted:
            log(request, Batch, {batch.pk: f"{action.label}: {batch}"}, action.describe(count))
