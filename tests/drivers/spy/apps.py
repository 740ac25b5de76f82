"""Prints a line for each statement on the job table, and lets a test hurry the sweep."""

import threading

from django.apps import AppConfig
from django.conf import settings
from django.db.backends.signals import connection_created


def report(execute, sql, *rest):
    if "django_jobs_job" in sql:
        print(f"job table: {threading.current_thread().name}")
    return execute(sql, *rest)


def watch(connection, **kwargs):
    connection.execute_wrappers[:] = [report]


class SpyConfig(AppConfig):
    name = "tests.drivers.spy"

    def ready(self):
        from django_jobs.drivers import redis

        connection_created.connect(watch)
        redis.SWEEP = getattr(settings, "REDIS_SWEEP", redis.SWEEP)
