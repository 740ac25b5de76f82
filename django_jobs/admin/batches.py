"""The batches: their progress, cancel and retry."""

from __future__ import annotations

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404

from django_jobs.admin import actions
from django_jobs.admin.base import PAGE_SIZE, PageAdmin, log
from django_jobs.admin.filters import clean_id
from django_jobs.models import Batch


class BatchAdmin(PageAdmin):
    view_permission = "view_batch"

    def get(self, request: HttpRequest) -> HttpResponse:
        batches = self.get_queryset(request).defer("callbacks_json").order_by("-pk")
        if before := clean_id(request.GET.get("before")):
            batches = batches.filter(pk__lt=before)
        found = list(batches[: PAGE_SIZE + 1])
        older = found[PAGE_SIZE - 1].pk if found[PAGE_SIZE:] else None
        return self.render(request, "batches.html", batches=found[:PAGE_SIZE], older=older)

    def get_one(self, request: HttpRequest, object_id: str) -> HttpResponse:
        return HttpResponseRedirect(f"{self.url('job_changelist')}?batch={clean_id(object_id)}")

    def post(self, request: HttpRequest) -> None:
        action = actions.requested(request, [actions.RETRY, actions.CANCEL])
        batch = get_object_or_404(
            self.get_queryset(request), pk=clean_id(request.POST.get("batch"))
        )
        if count := action.run(request, [batch.members]):
            log(request, Batch, {batch.pk: str(batch)}, action.describe(count))
