"""The settings of the tests and of every process they start; see `support.project`."""

import atexit
import gc
import json
import os
import pkgutil

from tests import apps
from tests.support.mail import mail_settings

if "JOBS_TEST_SETTINGS" in os.environ:
    # The tests start thousands of short processes. By default, each would spend over a third of its
    # time collecting garbage while it loads Django and when it exits.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)

SECRET_KEY = "only-for-tests"
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "testserver"]
ROOT_URLCONF = "tests.urls"
STATIC_URL = "/static/"
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
ADMINS = ["ops@example.com"]
DJANGO_JOBS = {}

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_jobs",
    *(f"tests.apps.{app.name}" for app in pkgutil.iter_modules(apps.__path__)),
]
# The test apps have no migrations, so the tables that they refer to cannot have any either.
MIGRATION_MODULES = dict.fromkeys(["admin", "auth", "contenttypes", "sessions"])

MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

DATABASES = json.loads(os.environ.get("JOBS_TEST_DATABASES", "null")) or {
    "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
}

overrides = json.loads(os.environ.get("JOBS_TEST_SETTINGS", "{}"))
INSTALLED_APPS += overrides.pop("INSTALLED_APPS", [])
for alias, options in overrides.pop("DATABASES", {}).items():
    DATABASES.setdefault(alias, {}).update(options)
globals().update(mail_settings("locmem") | overrides)
