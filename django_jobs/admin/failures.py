"""The groups of failed jobs: retrying one, and deleting one."""

from collections import defaultdict
from dataclasses import dataclass, field

from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from django_jobs import monitoring
from django_jobs.admin import actions, confirming, display
from django_jobs.admin.base import PageAdmin, menu_entry
from django_jobs.admin.filters import Filters, as_drawn

GROUPS_READ, GROUPS_SHOWN = 1000, 100
# One cause whose every message differs must not push the other causes off the page.
MESSAGES_SHOWN = 8

Failure = menu_entry("Failure", _("failure"), _("failures"))


@dataclass
class Cause:
    """The groups of one job name and cause: those that are shown, and how much else there is."""

    groups: list[monitoring.FailureGroup] = field(default_factory=list)
    other_groups: int = 0
    other_jobs: int = 0


class FailureAdmin(PageAdmin):
    def get(self, request: HttpRequest) -> HttpResponse:
        groups = monitoring.failures(GROUPS_READ)
        causes: dict[tuple[str, str], Cause] = defaultdict(Cause)
        shown: list[monitoring.FailureGroup] = []
        is_cut_short = len(groups) == GROUPS_READ
        for group in groups:
            cause = causes[group.name, group.cause]
            if len(cause.groups) == MESSAGES_SHOWN:
                cause.other_groups += 1
                cause.other_jobs += group.count
            elif len(shown) < GROUPS_SHOWN:
                cause.groups.append(group)
                shown.append(group)
            else:
                is_cut_short = True
        latest = display.load([group.last_id for group in shown], self.viewer(request))
        rows = {row.job.pk: row for row in latest}
        return self.render(
            request,
            "failures.html",
            causes=[
                (cause, [(group, rows.get(group.last_id)) for group in cause.groups])
                for cause in causes.values()
            ],
            is_cut_short=is_cut_short,
            is_incomplete=not all(group.count.exact for group in groups),
        )

    def post(self, request: HttpRequest) -> HttpResponse | None:
        action = actions.requested(request, [actions.RETRY, actions.DELETE])
        filters = Filters(request.GET, self.viewer(request))
        if not (filters.is_valid() and filters.given):
            raise BadRequest("This names no group of failed jobs.")
        jobs = self.jobs(request).filter(state="failed")
        found = filters.everything(as_drawn(jobs, "failed", request.POST.get("drawn")))
        must_confirm = action is actions.DELETE
        return confirming.act_on_all(self, request, action, found, filters.given, must_confirm)
