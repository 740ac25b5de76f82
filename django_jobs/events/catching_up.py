"""Giving existing records timers when an `At` is added, and removing those of one that is gone.

`TimerRules` holds the keys of the declarations that are in force. A process whose code has other
keys replaces them and plans the scans that follow from the difference. During a deploy the process
that started last decides, so that old and new code do not undo each other's work.

Every scan is planned twice. The second one, an hour later, finds the records that processes with
the old code wrote after the first had passed them.
"""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db.models.functions import Greatest
from django.db.models.signals import post_migrate

from django_jobs.db import clock
from django_jobs.db.connection import current, short_transaction
from django_jobs.db.errors import is_lock_error, is_outage
from django_jobs.engine import start_guards
from django_jobs.events import timer_guard, timer_scans, timers
from django_jobs.events.handlers import timer_handlers
from django_jobs.events.timer_scans import SWEEP
from django_jobs.models.base import alias
from django_jobs.models.fields import to_utc
from django_jobs.models.timer_scans import TimerRules, TimerScan

# Seconds between two turns of each worker.
PERIOD = 30
# Declarations that no process has confirmed for this long give way to those of older processes.
ABANDONED_AFTER = timedelta(seconds=4 * PERIOD)
REPEAT_AFTER = timedelta(hours=1)

_LOADED_AT = time.time()


def install() -> None:
    start_guards.register(timers.ENTRY, timer_guard.refresh)
    post_migrate.connect(_note_first_declarations, apps.get_app_config("django_jobs"))


def take_turn(seconds: float) -> bool:
    """The maintenance task. Returns whether it has more to do at once."""
    if not _is_in_force():
        return False
    deadline, failure = time.monotonic() + seconds, None
    passed_over: set[int] = set()
    due = TimerScan.objects.filter(due_at__lte=clock.now()).order_by("pk")
    while scan := due.exclude(pk__in=passed_over).first():
        began = time.monotonic()
        try:
            has_moved = timer_scans.advance(scan)
        except Exception as error:
            if is_outage(error) or is_lock_error(error):
                raise
            has_moved, failure = False, error
        if not has_moved:
            passed_over.add(scan.pk)
        elif time.monotonic() > deadline:
            return True
        # Leave half of the time to the worker's other threads, and to SQLite's other writers.
        time.sleep(time.monotonic() - began)
    if failure:
        raise failure
    return False


def follow_changes() -> None:
    """For `run_jobs()`: catch up at once if the declarations have changed since `migrate`."""
    rules = TimerRules.objects.first()
    if rules and rules.keys != _own_keys():
        _finish(_adopt(_LOADED_AT))


def scan_everything() -> None:
    """Bring all timers in step with their records now, as after raw SQL or `loaddata`."""
    TimerScan.objects.bulk_create(_scans(timer_handlers(), timedelta()))
    _finish(timer_handlers())


def _note_first_declarations(using: str, **kwargs: Any) -> None:
    """Receives `post_migrate`, so that a later change is known as one before any worker has run."""
    if using == alias() and TimerScan._meta.db_table in current().introspection.table_names():
        # The system checks report a declaration that cannot be read.
        with suppress(ImproperlyConfigured):
            if not TimerRules.objects.exists():
                _adopt(loaded_at=0)


def _own_keys() -> str:
    return " ".join(sorted(timer_handlers()))


def _is_in_force() -> bool:
    """Whether this process's declarations are in force. It puts them there if it may."""
    rules, now = TimerRules.objects.first(), clock.now()
    if rules and rules.keys == _own_keys():
        same = TimerRules.objects.filter(keys=rules.keys)
        same.update(confirmed_at=now, loaded_at=Greatest("loaded_at", _LOADED_AT))
        return True
    is_superseded = rules is not None and rules.loaded_at > _LOADED_AT
    if rules and is_superseded and now - to_utc(rules.confirmed_at) < ABANDONED_AFTER:
        return False
    _adopt(_LOADED_AT)
    return True


def _adopt(loaded_at: float) -> set[str]:
    """Put this process's declarations in force, and return the keys of the scans that follow."""
    now, keys = clock.now(), set(timer_handlers())
    times = {"changed_at": now, "confirmed_at": now, "loaded_at": loaded_at}
    with short_transaction():
        # Nothing is known of the declarations before the first row, so it starts with a stand-in.
        first = TimerRules(pk=1, keys="unknown", **times)
        TimerRules.objects.bulk_create([first], ignore_conflicts=True)
        before = set(TimerRules.objects.select_for_update().get().keys.split())
        TimerRules.objects.update(keys=_own_keys(), **times)
        TimerScan.objects.filter(key__in=before - keys).delete()
        planned = (keys - before) | ({SWEEP} if before - keys else set())
        TimerScan.objects.bulk_create(_scans(planned, timedelta()) + _scans(planned, REPEAT_AFTER))
    return planned


def _scans(keys: Iterable[str], delay: timedelta) -> list[TimerScan]:
    return [TimerScan(key=key, due_at=clock.now() + delay) for key in sorted(keys)]


def _finish(keys: Collection[str]) -> None:
    due = TimerScan.objects.filter(key__in=list(keys), due_at__lte=clock.now()).order_by("pk")
    while scan := due.first():
        if not timer_scans.advance(scan):
            time.sleep(0.1)
