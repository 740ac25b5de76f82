"""Telling people of failed jobs, late schedules and long waits."""

from django_jobs.alerts.channels import send_now
from django_jobs.alerts.service import AlertService, send_last, warn_if_unheard

__all__ = ["AlertService", "send_last", "send_now", "warn_if_unheard"]
