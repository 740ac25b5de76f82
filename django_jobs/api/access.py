"""What a user of the admin may see of the records in a job.

A job carries copies of its records' values, so the permission to view jobs must not stand in for
the permission to view those records.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.contrib.auth import get_permission_codename
from django.db import models

from django_jobs.api.redaction import JobRedactor

if TYPE_CHECKING:
    from django.contrib.admin import AdminSite

    from django_jobs.models import Job


class Viewer:
    """The user of one request. Make one for each request, since it keeps its answers."""

    def __init__(self, request: Any, site: AdminSite) -> None:
        self.request, self.site = request, site
        self._answers: dict[str, bool] = {}

    def redactor(self, job: Job) -> JobRedactor:
        """The job's redactor, which also masks the records that this user may not view."""
        redactor = JobRedactor(job.name, job.payload, self.may_view)
        if job.state == "cancelled" and not (job.started_at or job.earlier_attempts):
            # It never loaded its records, and its only text is ours, such as "Merged into job #7."
            redactor.withheld_for = []
        return redactor

    def may_view(self, label: str) -> bool:
        label = str(label)
        if label not in self._answers:
            try:
                model = apps.get_model(label)
            except LookupError, ValueError:
                # Nobody can hold a permission on a model that is gone.
                self._answers[label] = bool(getattr(self.request.user, "is_superuser", False))
            else:
                self._answers[label] = self._may_view_model(model)
        return self._answers[label]

    def _may_view_model(self, model: type[models.Model]) -> bool:
        if self.site.is_registered(model):
            return self.site.get_model_admin(model).has_view_or_change_permission(self.request)
        meta = model._meta
        # The table behind a many-to-many field has no permissions, so its owner's count.
        if isinstance(meta.auto_created, type):
            return self._may_view_model(meta.auto_created)
        names = [get_permission_codename(action, meta) for action in ("view", "change")]
        return any(self.request.user.has_perm(f"{meta.app_label}.{name}") for name in names)
