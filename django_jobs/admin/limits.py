"""The limits with their breakers, and the tenants that have the most waiting jobs."""

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from django_jobs.admin.base import PageAdmin, log, menu_entry, require
from django_jobs.concurrency import breakers
from django_jobs.models import LimitState
from django_jobs.monitoring import limits

LIMITS_SHOWN = 50

Limit = menu_entry("Limit", _("limit"), _("limits"))


class LimitAdmin(PageAdmin):
    def get(self, request: HttpRequest) -> HttpResponse:
        found = limits.limits(LIMITS_SHOWN)
        return self.render(
            request,
            "limits.html",
            limits=found,
            is_cut_short=len(found) == LIMITS_SHOWN,
            # An error may quote a record, and without its job there is no telling which.
            may_see_errors=getattr(request.user, "is_superuser", False),
            groups=limits.largest_groups(),
        )

    def post(self, request: HttpRequest) -> None:
        limit_hash = request.POST.get("limit", "")
        if request.POST.get("action") != "reset" or not limit_hash.isalnum():
            raise BadRequest("This page has no such action.")
        require(request, "reset_breaker")
        state = LimitState.objects.filter(pk=limit_hash).first()
        if state and breakers.reset(limit_hash):
            text = _("Reset the breaker of the limit “%s”.") % state
            log(request, LimitState, {None: text}, text)
            messages.success(request, text)
        else:
            messages.warning(request, _("Nothing changed: this breaker has not tripped."))
