"""System checks for the drivers that the settings choose."""

import re
from collections.abc import Iterator
from importlib.util import find_spec

from django.conf import settings
from django.core import checks
from django.utils.module_loading import import_string

from django_jobs.api import conf
from django_jobs.drivers.sqs_api import known_queues, sqs_name
from django_jobs.utils.text import did_you_mean


def check_drivers() -> Iterator[checks.CheckMessage]:
    config = conf.get()
    for driver, package, check in (
        ("redis", "django-redis", _check_cache),
        ("sqs", "boto3", _check_queue_names),
    ):
        if driver not in (config.driver, *config.queues.values()):
            continue
        if find_spec(package.replace("-", "_")):
            yield from check()
        else:
            yield checks.Error(
                f'The "{driver}" driver needs {package}, which is not installed.',
                hint=f'Run "pip install {package}", or install django-model-jobs[{driver}].',
                id="django_jobs.E301",
            )


def _check_cache() -> Iterator[checks.CheckMessage]:
    from django_redis.cache import RedisCache

    alias = conf.get().redis_cache
    cache = settings.CACHES.get(alias, {})
    if not (cache.get("LOCATION") and issubclass(import_string(cache["BACKEND"]), RedisCache)):
        near = "" if cache else did_you_mean(alias, settings.CACHES)
        yield checks.Error(
            f'The "redis" driver connects through CACHES["{alias}"], which is not a django-redis '
            f"cache.{near}",
            hint='Give it "BACKEND": "django_redis.cache.RedisCache" and a "LOCATION", or name '
            'another cache in DJANGO_JOBS["REDIS_CACHE"].',
            id="django_jobs.E302",
        )


def _check_queue_names() -> Iterator[checks.CheckMessage]:
    owners: dict[str, str] = {}
    for queue_name in sorted(known_queues()):
        name = sqs_name(queue_name)
        if len(name) > 80 or not re.fullmatch(r"[\w-]+(\.fifo)?", name, re.ASCII):
            problem = "SQS allows at most 80 letters, digits, - and _."
        elif owners.setdefault(name, queue_name) != queue_name:
            problem = f'So is "{owners[name]}".'
        else:
            continue
        yield checks.Error(
            f'The queue "{queue_name}" is called "{name}" in SQS. {problem}',
            hint='Rename the queue, or change DJANGO_JOBS["SQS"]["PREFIX"].',
            id="django_jobs.E303",
        )
