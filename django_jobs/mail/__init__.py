"""A mail backend that makes each message a job."""

from django_jobs.mail.backend import EmailBackend

__all__ = ["EmailBackend"]
