"""How a worker learns that a job is ready.

A driver is only a doorbell. Workers always claim from the job table, so a message that is lost,
repeated or out of order changes nothing but how soon they look.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from django.utils.module_loading import import_string

from django_jobs import conf
from django_jobs.drivers.base import Driver, Listener


@cache
def get(name: str) -> Driver:
    # By name, so that nobody imports a broker's library without using it.
    driver: Driver = import_string(f"django_jobs.drivers.{name}.driver")
    return driver


def tell(queue_name: str, count: int) -> None:
    get(conf.get().driver_of(queue_name)).tell(queue_name, count)


def listeners(queue_names: Sequence[str], ring: Callable[[], None]) -> dict[str, Listener]:
    """By driver's name, the listeners of a worker that serves these queues, or with none, all."""
    config = conf.get()
    used = (
        map(config.driver_of, queue_names)
        if queue_names
        else (config.driver, *config.queues.values())
    )
    return {name: get(name).listener(queue_names, ring) for name in set(used)}
