"""How a worker learns that a job is ready.

A driver only notifies. Workers always claim from the job table, so a message that is lost,
repeated or out of order changes nothing but how soon they poll.
"""

import atexit
import os
import time
from collections.abc import Callable, Sequence

from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from django_jobs.api import conf
from django_jobs.drivers.base import Driver, Listener

LOADED_AT = time.monotonic()

_CLASSES = {
    "database": "DatabaseDriver",
    "redis": "RedisDriver",
    "sqs": "SQSDriver",
    "sync": "SyncDriver",
}
# By process too: a forked one has neither its parent's threads nor a right to its sockets.
_drivers: dict[tuple[int, str], Driver] = {}


def get(name: str) -> Driver:
    key = (os.getpid(), name)
    if key not in _drivers:
        _drivers.setdefault(key, import_string(f"{__name__}.{name}.{_CLASSES[name]}")())
    return _drivers[key]


@atexit.register
def close() -> None:
    """Send what this process has not sent yet, as far as the brokers answer."""
    for key in list(_drivers):
        if key[0] == os.getpid():
            _drivers.pop(key).close()


@receiver(setting_changed)
def _forget(setting: str, **kwargs: object) -> None:
    if setting in ("DJANGO_JOBS", "CACHES"):
        close()


def notify(queue_name: str, count: int) -> None:
    get(conf.get().driver_of(queue_name)).notify(queue_name, count)


def listeners(queue_names: Sequence[str], wake: Callable[[], None]) -> dict[str, Listener]:
    """By driver's name, the listeners of a worker that serves these queues, or with none, all."""
    config = conf.get()
    used = (
        map(config.driver_of, queue_names)
        if queue_names
        else (config.driver, *config.queues.values())
    )
    return {name: get(name).listener(queue_names, wake) for name in set(used)}
