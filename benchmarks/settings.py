"""One project for every queue. The environment says which queue and which servers."""

import json
import os

QUEUE = os.environ["BENCH_QUEUE"]
REDIS_URL = os.environ.get("BENCH_REDIS", "")

SECRET_KEY = "only-for-benchmarks"
ALLOWED_HOSTS = ["testserver"]
ROOT_URLCONF = "benchmarks.app.urls" if "BENCH_ADMIN" in os.environ else None
DATABASES = {"default": json.loads(os.environ["BENCH_DATABASE"])}
if QUEUE not in ("ours", "our_tasks"):
    # The peers are faster with persistent connections. We run on Django's default.
    DATABASES["default"]["CONN_MAX_AGE"] = None
if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    _wal = "PRAGMA journal_mode=WAL"
    DATABASES["default"]["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "init_command": _wal}

_apps, _backend = {
    "ours": (["django_jobs"], "django_jobs.backend.JobsBackend"),
    "our_tasks": (["django_jobs"], "django_jobs.backend.JobsBackend"),
    "procrastinate": (["procrastinate.contrib.django"], None),
    "ox": (["django_ox"], "django_ox.backend.OxBackend"),
    "tasks_db": (["django_tasks_db"], "django_tasks_db.DatabaseBackend"),
    "djqueue": (["dj_queue"], "dj_queue.backend.DjQueueBackend"),
}.get(QUEUE, ([], None))
if "BENCH_LIFECYCLE" in os.environ:
    # The peer's model events run in the same process as ours, and enqueue through django.tasks.
    _apps, _backend = [*_apps, "django_ox"], "django_ox.backend.OxBackend"
INSTALLED_APPS = [*_apps, "benchmarks.app"]
if _backend:
    TASKS = {"default": {"BACKEND": _backend, "QUEUES": [], "OPTIONS": {}}}
if QUEUE == "djqueue":
    _threads = int(os.environ.get("BENCH_THREADS", "3"))
    TASKS["default"]["OPTIONS"]["workers"] = [{"processes": 2, "threads": _threads}]

if os.environ.get("BENCH_CELERY"):
    CELERY_BROKER_URL = "django-jobs://"

DJANGO_JOBS = json.loads(os.environ.get("BENCH_DJANGO_JOBS", "{}"))
if "BENCH_MAIL" in os.environ:
    MAILERS = {"default": {"BACKEND": "django_jobs.mail.EmailBackend"}}
    DJANGO_JOBS["EMAIL_BACKEND"] = "django.core.mail.backends.dummy.EmailBackend"
if DJANGO_JOBS.get("DRIVER") == "redis":
    CACHES = {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": REDIS_URL}}

if ROOT_URLCONF:
    _contrib = ["admin", "auth", "contenttypes", "sessions", "messages"]
    INSTALLED_APPS += [f"django.contrib.{app}" for app in _contrib]
    STATIC_URL = "/static/"
    MIDDLEWARE = [
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ]
    _processors = [
        "django.template.context_processors.request",
        "django.contrib.auth.context_processors.auth",
        "django.contrib.messages.context_processors.messages",
    ]
    TEMPLATES = [
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {"context_processors": _processors},
        }
    ]
