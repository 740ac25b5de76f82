"""Prints a line for each statement on the job table."""

import threading

from django.apps import AppConfig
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
        connection_created.connect(watch)
