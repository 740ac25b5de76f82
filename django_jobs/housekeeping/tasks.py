"""Clearing away what is no longer needed. Each task returns whether it has more to do at once."""

import time
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import connections, router
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from django_jobs.api import conf
from django_jobs.db import clock
from django_jobs.db.connection import CHUNK_ROWS, drop_if_broken
from django_jobs.events import catching_up
from django_jobs.housekeeping import ended, failure_hashes, pruning, rollup
from django_jobs.models import Job, LimitState, Schedule, StartMark, Statistic, Worker
from django_jobs.models.states import Stage
from django_jobs.scheduler import declarations, maintenance
from django_jobs.store import reservations

WORKERS_KEPT_FOR = 3600
# This process may lack a schedule that others have, so only one that nobody moves on is removed.
SCHEDULES_KEPT_FOR = 86400
# Seconds until an unused `LimitState` is deleted, if its limit has no jobs.
LIMITS_KEPT_FOR = 7 * 86400


def register() -> None:
    # The periods are long, since an idle worker must leave the job table alone most of the time.
    maintenance.register("statistics", 30, "Add up the statistics", rollup.roll_up)
    maintenance.register("prune", 60, "Delete old jobs and statistics", prune)
    maintenance.register("forget", 300, "Forget dead workers and removed schedules", forget)
    maintenance.register(
        "timers",
        catching_up.PERIOD,
        "Catch up with changed At() declarations",
        partial(catching_up.take_turn, ended.TURN),
        is_everywhere=True,
    )
    if apps.is_installed("django.contrib.sessions"):
        # Sessions may be files, which are all read to find the expired ones.
        runs = "Clear expired sessions"
        maintenance.register("sessions", 3600, runs, clear_sessions, is_costly=True)


def prune() -> bool:
    has_more = pruning.prune(clock.after(-conf.get().keep_done))
    has_more |= failure_hashes.fill_in()
    for period, kept_for in rollup.KEPT_FOR.items():
        old = Statistic.objects.filter(period=period, start__lt=clock.after(-kept_for))
        has_more |= _delete(old)
    if StartMark.objects.exists():
        has_more |= _delete(reservations.spent_marks())
    unused = LimitState.objects.filter(used_at__lt=clock.after(-LIMITS_KEPT_FOR))
    if unused.exists():
        jobs = Job.objects.filter(limit_hash=OuterRef("pk"), stage__gt=Stage.OUTSIDE)
        has_more |= _delete(unused.exclude(Exists(jobs)))
    return has_more


def forget() -> bool:
    dead = Worker.objects.filter(heartbeat_at__lt=clock.after(-WORKERS_KEPT_FOR))
    if dead.exists():
        # Its row is what tells the others that these jobs need a rescue.
        running = Job.objects.filter(state="running", worker__isnull=False)
        _delete(dead.exclude(pk__in=set(running.values_list("worker", flat=True))))
    known = [name for name, declaration in declarations.declared.items() if declaration.is_active]
    overdue = Schedule.objects.filter(next_run_at__lt=clock.after(-SCHEDULES_KEPT_FOR))
    stale = overdue.filter(paused__in=[False], job_name="")
    stale = stale.exclude(name__startswith=declarations.HOUSEKEEPING)
    return _delete(stale.exclude(name__in=known))


def clear_sessions() -> bool:
    from django.contrib.sessions.backends.db import SessionStore

    store = import_module(settings.SESSION_ENGINE).SessionStore
    if (
        getattr(store.clear_expired, "__func__", None)
        is vars(SessionStore)["clear_expired"].__func__
    ):
        # Django's own is one DELETE, which after years without any would lock the table for long.
        model = store.get_model_class()
        sessions = model._base_manager.using(router.db_for_write(model))
        # If that is not the queue's database, nothing else looks after this idle connection.
        drop_if_broken(connections[sessions.db])
        return _delete(sessions.filter(expire_date__lt=timezone.now()))
    with suppress(NotImplementedError):
        store.clear_expired()
    return False


def _delete(rows: QuerySet[Any]) -> bool:
    deadline = time.monotonic() + ended.TURN
    while keys := list(rows.values_list("pk", flat=True)[:CHUNK_ROWS]):
        rows.filter(pk__in=keys).delete()
        if time.monotonic() > deadline:
            return True
    return False
