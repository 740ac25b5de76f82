"""The DJANGO_JOBS setting, validated."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import Any
from urllib.parse import urlsplit

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from django_jobs.api import middleware, options
from django_jobs.api.contexts import BUILT_IN, Context
from django_jobs.api.contexts import create as create_context
from django_jobs.api.middleware import Integrations
from django_jobs.utils.durations import seconds
from django_jobs.utils.text import did_you_mean

DRIVERS = ("database", "redis", "sqs", "sync")

# Job options from this worker's command line. They beat DEFAULTS.
_flags: dict[str, Any] = {}


@dataclass(frozen=True, kw_only=True)
class Settings:
    driver: str = "database"
    queues: dict[str, str] = field(default_factory=dict)
    routes: dict[str, str] = field(default_factory=dict)
    redis_cache: str = "default"
    sqs: dict[str, Any] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)
    alert_emails: list[str]
    email_backend: str = "django.core.mail.backends.smtp.EmailBackend"
    site_url: str = ""
    skip_apps: tuple[str, ...] = ()
    environment: str
    keep_done: float = 7 * 86400
    max_payload: int = 2**20
    contexts: dict[str, Context]
    middleware: tuple[Any, ...] = ()
    integrations: Integrations = field(
        default_factory=lambda: Integrations(middleware.INTEGRATIONS)
    )

    @cached_property
    def surrounds_jobs(self) -> bool:
        """Whether the project has contexts or middleware of its own."""
        return bool(self.middleware) or len(self.contexts) > len(BUILT_IN)

    @cached_property
    def own_contexts(self) -> dict[str, Context]:
        """The project's, without the language and the time zone."""
        return {name: each for name, each in self.contexts.items() if name not in BUILT_IN}

    @cached_property
    def scoped_contexts(self) -> dict[str, Context]:
        return {n: each for n, each in self.contexts.items() if getattr(each, "scoped", False)}

    def driver_of(self, queue_name: str) -> str:
        return self.queues.get(queue_name, self.driver)

    def route(self, name: str) -> str | None:
        """The queue that ROUTES gives a job: by its exact name, or else the first glob to match."""
        matches = (queue for glob, queue in self.routes.items() if fnmatchcase(name, glob))
        return self.routes.get(name) or next(matches, None)


@cache
def get() -> Settings:
    values, problems = read()
    # While the apps load, a `prepare()` in schedules.py must leave the word to the system check.
    if problems and apps.ready:
        raise ImproperlyConfigured(" ".join(problems[0]))
    values["defaults"] = values.get("defaults", {}) | _flags
    return Settings(**values)


def use_flags(flags: Mapping[str, Any]) -> None:
    _flags.clear()
    _flags.update(options.clean(flags))
    get.cache_clear()


@receiver(setting_changed)
def _forget(**kwargs: Any) -> None:
    get.cache_clear()


def read() -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """The valid values, and a message and a hint for each one that is not."""
    given = getattr(settings, "DJANGO_JOBS", {})
    problems = []
    if not isinstance(given, Mapping):
        given, problems = {}, [("DJANGO_JOBS is not a dict.", 'Write it like {"DRIVER": "redis"}.')]
    fallbacks = {
        "ALERT_EMAILS": settings.ADMINS,
        "ENVIRONMENT": os.environ.get("JOBS_ENVIRONMENT"),
    }
    values: dict[str, Any] = {"alert_emails": [], "environment": "", "contexts": _contexts(())}
    for key, value in {**fallbacks, **given}.items():
        if key not in _CLEANERS:
            hint = did_you_mean(key, _CLEANERS).strip() or f"The keys are {', '.join(_CLEANERS)}."
            problems.append((f"DJANGO_JOBS has an unknown key {key!r}.", hint))
            continue
        try:
            values[key.lower()] = _CLEANERS[key](value)
        except (TypeError, ValueError, ImportError) as error:
            problems.append((f'DJANGO_JOBS["{key}"] is not valid.', str(error)))
    return values, problems


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"Expected a string, not {type(value).__name__}.")
    return value.strip()


def _names(value: object) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple | set):
        raise TypeError(f"Expected a list of names, not {type(value).__name__}.")
    return tuple(filter(None, map(_text, names)))


def _mapping(value: object, keys: tuple[str, ...] = ()) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"Expected a dict, not {type(value).__name__}.")
    for key in value if keys else ():
        if key not in keys:
            raise ValueError(f"It takes {', '.join(keys)}, not {key!r}.{did_you_mean(key, keys)}")
    return value


def _driver(value: object) -> str:
    if (name := _text(value).lower()) not in DRIVERS:
        near = did_you_mean(name, DRIVERS)
        raise ValueError(f"The drivers are {', '.join(DRIVERS)}, not {value!r}.{near}")
    return name


def _queue(value: object) -> str:
    return options.clean_queue_name(value, "A queue's name")


def _sqs(value: object) -> dict[str, Any]:
    given = _mapping(value, ("PREFIX", "CLIENT"))
    return {
        "PREFIX": _text(given.get("PREFIX", "")),
        "CLIENT": dict(_mapping(given.get("CLIENT", {}))),
    }


def _emails(value: object) -> list[str]:
    if isinstance(value, str):
        value = [part for part in value.split(",") if part.strip()]
    if not isinstance(value, list | tuple | set):
        raise TypeError("Expected a list of addresses.")
    # Django still takes (name, address) pairs in ADMINS.
    addresses = [_text(e[-1] if e and isinstance(e, list | tuple) else e) for e in value]
    for address in addresses:
        if not address.isprintable() or not address or (" " in address and "@" not in address):
            raise ValueError(f"{address!r} is not an email address.")
    return addresses


def _site_url(value: object) -> str:
    url = _text(value or "").rstrip("/")
    if url and not (urlsplit(url).scheme in ("http", "https") and urlsplit(url).netloc):
        raise ValueError('Write it with its scheme, like "https://shop.example.com".')
    return url


def _max_payload(value: object) -> int:
    if type(value) is not int or value < 1:
        raise ValueError(f"Expected a number of bytes, not {value!r}.")
    return value


def _classes(value: object) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise TypeError("Expected a list of classes or their dotted paths.")
    return [import_string(entry.strip()) if isinstance(entry, str) else entry for entry in value]


def _contexts(value: object) -> dict[str, Context]:
    contexts = {name: kind() for name, kind in BUILT_IN.items()}
    for kind in _classes(value):
        if not (isinstance(kind, type) and hasattr(kind, "capture") and hasattr(kind, "restore")):
            raise TypeError(f"{kind!r} must be a class with capture() and restore(value).")
        if kind not in BUILT_IN.values():
            # Stored under the bare class name, so that moving the class strands no waiting job.
            if kind.__name__ in contexts:
                raise ValueError(f"Two of the classes are called {kind.__name__}. Rename one.")
            contexts[kind.__name__] = create_context(kind)
    return contexts


_CLEANERS: dict[str, Callable[[Any], Any]] = {
    "DRIVER": _driver,
    "QUEUES": lambda value: {_queue(q): _driver(d) for q, d in _mapping(value).items()},
    "ROUTES": lambda value: {_text(n): _queue(q) for n, q in _mapping(value).items()},
    "REDIS_CACHE": _text,
    "SQS": _sqs,
    "DEFAULTS": lambda value: options.clean(_mapping(value, options.SHAREABLE)),
    "ALERT_EMAILS": _emails,
    "EMAIL_BACKEND": _text,
    "SITE_URL": _site_url,
    "ENVIRONMENT": lambda value: _text(value or "").lower(),
    "KEEP_DONE": lambda value: seconds(value, "It"),
    "MAX_PAYLOAD": _max_payload,
    "INTEGRATIONS": lambda value: Integrations(name.lower() for name in _names(value)),
    "SKIP_APPS": _names,
    "CONTEXTS": _contexts,
    "MIDDLEWARE": lambda value: tuple(map(middleware.create, dict.fromkeys(_classes(value)))),
}
