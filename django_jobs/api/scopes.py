"""Tenants. A job's scope is the values that its contexts with `scoped = True` captured.

Projects keep tenants apart in two ways. With a schema or a database for each, every tenant has an
order 1 of its own. With shared tables there is one order 1, which a tenant may write now and a
script with no tenant later. `is_shared` asks the database which of the two holds for a table.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from typing import Any

from django.apps import apps
from django.db import ProgrammingError, connections, models, router, transaction

from django_jobs.api import conf, contexts
from django_jobs.exceptions import MissingRecordError, PayloadError
from django_jobs.serialization import codec, payload
from django_jobs.serialization.event import Event
from django_jobs.serialization.placeholders import Placeholder
from django_jobs.utils.text import digest

type Scope = dict[str, Any]

# The job table's schema is shared by definition, since one worker serves every tenant.
_HAS_COPY_IN_TENANT_SCHEMA = """
    SELECT EXISTS (
        SELECT FROM pg_class
        WHERE relname = %s
          AND relnamespace IS DISTINCT FROM to_regnamespace('public')::oid
          AND relnamespace IS DISTINCT FROM
              (SELECT relnamespace FROM pg_class WHERE oid = to_regclass(%s))
    )
"""


def scoped_contexts() -> dict[str, contexts.Context]:
    return conf.get().scoped_contexts


def current() -> Scope:
    return contexts.capture(scoped_contexts())


def of(captured: Mapping[str, Any]) -> Scope:
    """The scope within all that a job's contexts captured."""
    return {name: captured[name] for name in scoped_contexts() if name in captured}


def of_payload(text: str) -> Scope:
    captured = payload.decode_or_empty(text)[2].get("context")
    return of(captured) if isinstance(captured, dict) else {}


def fingerprint(scope: Scope) -> str:
    return codec.fingerprint(scope) if scope else ""


def hash_of(captured: Mapping[str, Any]) -> int | None:
    """A job's `scope_hash`: 0 if no tenant was active, and None in a project without tenants."""
    if not scoped_contexts():
        return None
    scope = of(captured)
    return int(digest(fingerprint(scope))[:16], 16) >> 1 if scope else 0


def to_text(scope: Scope) -> str:
    """A scope as a parameter of a URL or a command, which `from_text` reads."""
    return codec.dumps(scope)


def from_text(text: str) -> Scope:
    scope = codec.loads(text, codec.unloaded)
    if type(scope) is not dict or not scope.keys() <= scoped_contexts().keys():
        raise PayloadError("This names no tenant.")
    return scope


def is_shared(model: type[models.Model], using: str) -> bool:
    """Whether all tenants that use this database see the same rows in the model's table."""
    if using not in connections or connections[using].vendor != "postgresql":
        return True
    job_table = apps.get_model("django_jobs", "Job")._meta.db_table
    with connections[using].cursor() as cursor:
        cursor.execute(_HAS_COPY_IN_TENANT_SCHEMA, [model._meta.db_table, job_table])
        return not cursor.fetchone()[0]


@lru_cache(maxsize=4096)
def of_record(scope: str, model: type[models.Model], using: str) -> str:
    """The fingerprint of a scope if it is needed to tell which record is meant, and else "".

    The answer is kept for each scope, because a table has no copies until there is a first tenant.
    """
    return "" if not scope or is_shared(model, using) else scope


def sees_same_rows(scope: Scope, model: type[models.Model], using: str) -> bool:
    """Whether a record of a job in this scope is the one that its key would find here and now."""
    here = current()
    if fingerprint(scope) == fingerprint(here):
        return True
    if (scope and here) or using != router.db_for_write(model):
        return False
    return not of_record(fingerprint(scope or here), model, using)


def load(text: str, job_payload: str, resolve: codec.Resolver = Placeholder.load_if_present) -> Any:
    """Read a job's payload or result, with its records from the job's own tenant.

    `resolve` is as for `codec.loads`. If the tenant is gone, so are its records.
    """
    has_records = payload.has_records(text) or '{"$":"event"' in text
    active = scoped_contexts() if has_records else {}
    scope = of_payload(job_payload) if active else {}
    if not active or fingerprint(scope) == fingerprint(current()):
        return codec.loads(text, resolve)
    with ExitStack() as stack:
        try:
            stack.enter_context(contexts.restore(active, contexts.loaded(scope)))
        except Exception as error:
            return _without_tenant(text, resolve, error)
        try:
            # Entering a schema that was dropped succeeds. Reading from it is what fails.
            with _savepoints():
                return _pin_events(codec.loads(text, resolve), _instance_of)
        except ProgrammingError as error:
            return _without_tenant(text, resolve, error)


def load_arguments(job_payload: str) -> tuple[list[Any], dict[str, Any]]:
    """A job's `args` and `kwargs`, which are empty if its payload cannot be read."""
    with suppress(PayloadError):
        return payload.split(load(job_payload, job_payload))[:2]
    return [], {}


def _without_tenant(text: str, resolve: codec.Resolver, error: Exception) -> Any:
    if resolve is Placeholder.load:
        raise MissingRecordError("The job's tenant no longer exists.") from error
    return _pin_events(codec.loads(text, codec.unloaded), lambda event: None)


@contextmanager
def _savepoints() -> Iterator[None]:
    """Keep a query that fails from breaking the caller's transactions."""
    with ExitStack() as stack:
        for connection in connections.all(initialized_only=True):
            if connection.in_atomic_block:
                stack.enter_context(transaction.atomic(connection.alias))
        yield


def _pin_events(value: Any, find: Callable[[Event], Any]) -> Any:
    """Load each `Event.instance` now. Its first use would come after the scope has been left."""
    if isinstance(value, Event):
        vars(value)["instance"] = find(value)
    elif isinstance(value, list | tuple | dict | frozendict):
        for item in value if isinstance(value, list | tuple) else value.values():
            _pin_events(item, find)
    return value


def _instance_of(event: Event) -> Any:
    with suppress(LookupError):
        return event.instance
