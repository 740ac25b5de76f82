"""Settings for a demo on your own machine. The secret key and the admin's password are public."""

import os
from pathlib import Path

DATA_DIR = Path(os.environ.get("SHOP_DATA_DIR", Path(__file__).resolve().parents[1] / "var"))
DATA_DIR.mkdir(exist_ok=True)

DEBUG = True
SECRET_KEY = "only-for-the-demo"
ROOT_URLCONF = "config.urls"
STATIC_URL = "static/"
TIME_ZONE = "Europe/Amsterdam"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": DATA_DIR / "shop.sqlite3",
    }
}

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_jobs",
    "outbox",
    "shop",
]

DJANGO_JOBS = {
    "ALERT_EMAILS": ["ops@example.com"],
    "SITE_URL": os.environ.get("SHOP_URL", "http://127.0.0.1:8000"),
}

DEFAULT_FROM_EMAIL = SERVER_EMAIL = "shop@example.com"
EMAIL_SUBJECT_PREFIX = "[Quayside] "
MAILERS = {"default": {"BACKEND": "outbox.backend.OutboxBackend"}}

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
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

# The pages poll and some jobs fail on purpose, which would scroll the address off the terminal.
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"line": {"()": "config.logs.OneLineFormatter"}},
    "handlers": {"terminal": {"class": "logging.StreamHandler", "formatter": "line"}},
    "loggers": {"django.server": {"level": "ERROR"}, "django_jobs": {"handlers": ["terminal"]}},
}
