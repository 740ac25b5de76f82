"""The queue's pages in Django's admin."""

from django.contrib import admin

from django_jobs.admin.batches import BatchAdmin
from django_jobs.admin.failures import Failure, FailureAdmin
from django_jobs.admin.job_types import JobType, JobTypeAdmin
from django_jobs.admin.jobs import JobAdmin
from django_jobs.admin.limits import Limit, LimitAdmin
from django_jobs.admin.overview import Overview, OverviewAdmin
from django_jobs.admin.records import RecordJobsMixin
from django_jobs.admin.resending import is_resent
from django_jobs.admin.schedules import ScheduleAdmin
from django_jobs.models import Batch, Job, Schedule

__all__ = ["RecordJobsMixin", "is_resent", "register"]


def register(site: admin.AdminSite) -> None:
    """Add the pages to a site. The default site has them already."""
    for model, page in (
        (Overview, OverviewAdmin),
        (Job, JobAdmin),
        (Failure, FailureAdmin),
        (JobType, JobTypeAdmin),
        (Limit, LimitAdmin),
        (Schedule, ScheduleAdmin),
        (Batch, BatchAdmin),
    ):
        if not site.is_registered(model):
            site.register(model, page)


register(admin.site)
