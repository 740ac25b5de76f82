"""One page of a `TimerScan`. The page's timers and the scan's new position commit together."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from datetime import datetime, timedelta
from functools import partial
from importlib import import_module
from itertools import takewhile
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import connections, router
from django.db.models import Max, Min, QuerySet

from django_jobs.api import conf, contexts, scopes
from django_jobs.db import clock
from django_jobs.db.connection import short_transaction, write_transaction
from django_jobs.db.errors import is_outage
from django_jobs.engine import enqueue
from django_jobs.events import payloads, spool, timers
from django_jobs.events.handlers import Handler, timer_handlers
from django_jobs.events.moments import LATEST
from django_jobs.models import Job
from django_jobs.models.base import alias
from django_jobs.models.fields import to_utc
from django_jobs.models.timer_scans import TimerScan
from django_jobs.serialization import codec
from django_jobs.store import rows
from django_jobs.utils.query_caches import uncached

logger = logging.getLogger("django_jobs")

# The key of the scan that removes the timers of old declarations.
SWEEP = ""
# In place of a position, once there is nothing left.
_FINISHED = object()


def advance(scan: TimerScan) -> bool:
    """Do the next page. Returns False if a lock that somebody holds is in the way."""
    if scan.key == SWEEP:
        return _in_transaction(scan, _sweep)
    if not (handlers := timer_handlers().get(scan.key)):
        return False
    handler = handlers[0]
    if scan.scope is None:
        tenants = list(_tenants_with_own_rows(handler))
        return _in_transaction(scan, lambda position: _split(scan, tenants))
    with ExitStack() as stack:
        if not _enter(stack, scopes.from_text(scan.scope)):
            return _in_transaction(scan, lambda position: _FINISHED)
        using = router.db_for_write(handler.model)
        with _records_transaction(handler, using):
            return _in_transaction(scan, partial(_fill_in, handler, using, _since(scan)))


def _since(scan: TimerScan) -> datetime:
    """The earliest moment for which this scan sets a timer, which is when the scan fell due.

    So a moment that passes while the scan is on its way to the record still fires. It goes back no
    further than done jobs are kept, since only those tell that a timer has fired.
    """
    return max(to_utc(scan.due_at), clock.now() - timedelta(seconds=conf.get().keep_done))


def _in_transaction(scan: TimerScan, do_page: Callable[[Any], Any]) -> bool:
    """`do_page` takes the scan's position and returns the next one."""
    same = TimerScan.objects.filter(pk=scan.pk)
    with short_transaction():
        skip = connections[alias()].features.has_select_for_update_skip_locked
        if (locked := same.select_for_update(skip_locked=skip).first()) is None:
            return False
        position = do_page(codec.loads(locked.position or "null"))
        if position is _FINISHED:
            same.delete()
            return True
        same.update(position=codec.dumps(position))
        return codec.dumps(position) != (locked.position or "null")


def _records_transaction(handler: Handler, using: str) -> AbstractContextManager[None]:
    """Keeps the records of another database locked until their timers have committed."""
    if using == alias():
        return nullcontext()
    return write_transaction(using, handler.model._meta.db_table)


def _fill_in(handler: Handler, using: str, since: datetime, position: Any) -> Any:
    meta, features = handler.model._meta, connections[using].features
    everything: Any = QuerySet(handler.model, using=using)
    rest = everything if position is None else everything.filter(pk__gt=position)
    pks = uncached(rest.order_by("pk").values_list("pk", flat=True)[: spool.PAGE_SIZE])
    page = everything.filter(pk__in=pks, **_dates_after(since, handler))
    wanted = set(uncached(page.values_list("pk", flat=True)))
    # Waiting for a record could end in a deadlock, which the project's own write might lose.
    locking = page.select_for_update(
        skip_locked=features.has_select_for_update_skip_locked,
        no_key=features.has_select_for_no_key_update,
    )
    found = timers.read(locking, timers.columns(handler)) if wanted else {}
    records = [timers.Dated(handler, pk, values) for pk, values in found.items()]
    enqueue.many(map(enqueue.unattended, timers.fill_in(records, using, since)))
    done = list(takewhile(lambda pk: pk in found or pk not in wanted, pks))
    if len(done) == len(pks) < spool.PAGE_SIZE:
        return _FINISHED
    return payloads.storable(meta.pk, done[-1])[0] if done else position


def _dates_after(since: datetime, handler: Handler) -> dict[str, Any]:
    """A filter for the dates whose moment may be later, with days to spare for any time zone."""
    rule = handler.rule
    span: Any = [since - rule.offset - timedelta(days=3), LATEST + timedelta(days=300)]
    if not settings.USE_TZ:
        span = [moment.replace(tzinfo=None) for moment in span]
    return {f"{rule.attname}__range": span}


def _sweep(position: list[int] | None) -> Any:
    """Remove the timers of old declarations from one page of the job table.

    The position is the last job id that has been looked at, and the last that needs to be.
    """
    if position is None:
        span = Job.objects.filter(state="scheduled", event_action="due")
        ends = span.aggregate(first=Min("pk"), last=Max("pk"))
        return [ends["first"] - 1, ends["last"]] if ends["first"] else _FINISHED
    after, last = position
    # With no other condition, the planner can only walk the primary key.
    jobs = Job.objects.filter(pk__gt=after).order_by("pk")
    page = list(jobs.values_list("pk", "state", "event_action")[: spool.PAGE_SIZE])
    ids = [pk for pk, state, action in page if (state, action) == ("scheduled", "due")]
    found = (timers.parse(*job) for job in rows.select("id, state, payload", ids))
    timers.remove(timer for timer in found if timer and timer.key not in timer_handlers())
    return [page[-1][0], last] if page and page[-1][0] < last else _FINISHED


def _split(scan: TimerScan, tenants: list[scopes.Scope]) -> Any:
    TimerScan.objects.bulk_create(
        TimerScan(key=scan.key, scope=scopes.to_text(scope), due_at=scan.due_at)
        for scope in tenants
    )
    return _FINISHED


def _tenants_with_own_rows(handler: Handler) -> Iterator[scopes.Scope]:
    """One scope for each copy of the table. Where all share one, that is the empty scope alone."""
    model, seen = handler.model, set()
    for scope in ({}, *_known_tenants()):
        with ExitStack() as stack:
            if not _enter(stack, scope):
                continue
            try:
                using = router.db_for_write(model)
            except Exception:
                # A router that chooses by tenant may refuse to choose for none.
                if scope or not scopes.scoped_contexts():
                    raise
                continue
            copy = (using, scopes.of_record(scopes.fingerprint(scope), model, using))
            is_new = copy not in seen and _has_table(model._meta.db_table, using)
            seen.add(copy)
        if is_new:
            yield scope


def _known_tenants() -> Iterator[scopes.Scope]:
    """Those of django-tenants, those that a context lists in `all()`, and those with a job."""
    if apps.is_installed("django_tenants"):
        tenants = import_module("django_tenants.utils")
        for schema in tenants.get_tenant_model().objects.values_list("schema_name", flat=True):
            with tenants.schema_context(schema):
                scope = scopes.current()
            yield scope
    for name, context in (active := scopes.scoped_contexts()).items():
        yield from ({name: value} for value in getattr(context, "all", tuple)())
    if active:
        groups = Job.objects.filter(scope_hash__gt=0).values("scope_hash").order_by()
        ids = groups.annotate(newest=Max("pk")).values_list("newest", flat=True)
        for page in spool.pages(ids):
            yield from (scopes.of_payload(text) for (text,) in rows.select("payload", page))


def _has_table(table: str, using: str) -> bool:
    """A name in quotes may hold a schema, so the database's list of tables cannot tell."""
    return '"' in table or table in connections[using].introspection.table_names(include_views=True)


def _enter(stack: ExitStack, scope: scopes.Scope) -> bool:
    """Returns False for a tenant that is gone."""
    try:
        stack.enter_context(contexts.restore(scopes.scoped_contexts(), contexts.loaded(scope)))
    except Exception as error:
        if is_outage(error):
            raise
        logger.warning("A tenant's records get no timers, as it cannot be entered: %r", error)
        return False
    return True
