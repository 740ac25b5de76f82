"""A project that uses Celery. The environment chooses its broker, and nothing else differs."""

import json
import os
from pathlib import Path

DIRECTORY = Path(os.environ["SHOP_DIRECTORY"])

SECRET_KEY = "only-for-tests"
INSTALLED_APPS = ["django_celery_results", "django_jobs", "shop"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": DIRECTORY / "shop.sqlite3",
        "OPTIONS": {
            "init_command": "PRAGMA journal_mode=WAL",
            "timeout": 30,
            # The result backend counts a chord's parts by reading and then writing.
            "transaction_mode": "IMMEDIATE",
        },
    }
}

CELERY_BROKER_URL = os.environ["SHOP_BROKER"]
CELERY_RESULT_BACKEND = os.environ.get("SHOP_RESULTS", "django-db")
CELERY_TASK_ROUTES = {"shop.tasks.routed": {"queue": "reports"}}
CELERY_BEAT_SCHEDULE = {"tick": {"task": "shop.tasks.add", "schedule": 0.2, "args": (20, 22)}}

if "SHOP_SENTRY" in os.environ:
    import sentry_sdk
    from sentry_sdk.integrations.celery import CeleryIntegration

    class FileTransport(sentry_sdk.transport.Transport):
        def capture_envelope(self, envelope):
            if event := envelope.get_event():
                with (DIRECTORY / "sentry").open("a") as file:
                    file.write(json.dumps(event, default=str) + "\n")

    dsn = "http://key@127.0.0.1/1"
    sentry_sdk.init(dsn, transport=FileTransport, integrations=[CeleryIntegration()])
