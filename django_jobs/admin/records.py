"""A record's jobs, on that record's own admin page."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from django.http import HttpRequest
from django.template.response import TemplateResponse

from django_jobs.admin import display
from django_jobs.admin.base import may
from django_jobs.admin.search import NEWEST_FIRST
from django_jobs.api import scopes
from django_jobs.api.access import Viewer
from django_jobs.models import Job

if TYPE_CHECKING:
    from django_jobs.admin.base import ModelAdmin as Base
else:
    Base = object


class RecordJobsMixin(Base):
    """Put it before ModelAdmin to list a record's latest jobs under its change form."""

    jobs_shown = 10

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        response = super().render_change_form(request, context, *args, **kwargs)
        record, site = context.get("original"), self.admin_site
        if record is None or context.get("is_popup") or not isinstance(response, TemplateResponse):
            return response
        if site.is_registered(Job) and may(request, "view_job"):
            jobs = site.get_model_admin(Job).get_queryset(request) & Job.objects.about(record)
            ids = list(jobs.order_by(NEWEST_FIRST).values_list("pk", flat=True)[: self.jobs_shown])
            rows = display.load(ids, Viewer(request, site))
            # Extending whichever template was chosen keeps a project's own change form.
            response.context_data = (response.context_data or {}) | {
                "jobs_parent": response.resolve_template(response.template_name),
                "jobs_rows": rows,
                "jobs_refresh": min((row.refresh for row in rows if row.refresh), default=None),
                "jobs_scope": scopes.to_text(scope) if (scope := scopes.current()) else "",
            }
            response.template_name = "admin/django_jobs/record.html"
        return response
