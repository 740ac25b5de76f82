"""`@job`, and the ways to enqueue one."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn, Self, Unpack, overload

from asgiref.sync import markcoroutinefunction, sync_to_async
from django.apps import apps
from django.db import models

from django_jobs.api import conf, contexts, current_job, definition_checks, keys, registry, scopes
from django_jobs.api.calls import Call, engine
from django_jobs.api.options import (
    Duration,
    GivenOptions,
    Options,
    clean,
    clean_meta,
    clean_priority,
    clean_queue_name,
)
from django_jobs.api.templates import template_fields
from django_jobs.api.waiting import clean_when
from django_jobs.exceptions import PayloadError, UnknownJobError
from django_jobs.serialization import codec, payload
from django_jobs.serialization.event import Event
from django_jobs.serialization.record_hashes import record_hash
from django_jobs.utils.keywords import suggests_keywords
from django_jobs.utils.signatures import annotation_of, signature_of

if TYPE_CHECKING:
    from django_jobs.models import Job


def _celerys(name: str, ours: str) -> property:
    """A method of Celery's tasks, which a job lacks. Asking for it says what to use."""

    def refuse(_: object) -> NoReturn:
        raise AttributeError(f"A job has no {name}(). Did you mean {ours}?")

    return property(refuse)


class JobDefinition[**P, R]:
    """A function that workers can run. Calling it is a plain call."""

    # Whether each retry starts its attempts afresh, so that a report must add the earlier ones.
    counts_own_retries = False

    def __init__(self, function: Callable[P, R], given: GivenOptions) -> None:
        if isinstance(function, staticmethod | classmethod):
            function = function.__func__
        if not callable(function) or not hasattr(function, "__qualname__"):
            raise TypeError(f"@job goes on a function, and takes options by name: {function!r}.")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.path = f"{function.__module__}.{function.__qualname__}"
        # The function whose parameters the job's arguments fill. It may be one that this calls.
        self.declared: Callable[..., Any] = function
        self.signature = signature_of(function)
        self.is_async = inspect.iscoroutinefunction(function)
        try:
            self.given = clean(given)
            self.name: str = self.given.get("name", self.path)
            definition_checks.check(self)
            registry.register(self, [self.name, *self.given.get("aliases", ())])
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self.path}: {error}") from None
        if self.is_async:
            markcoroutinefunction(self)
        self.loaded_at_startup = not apps.ready
        self._overrides: dict[str, Any] = {}
        self._run_after: datetime | float | None = None
        self._given_meta: dict[str, Any] = {}
        self._shapes: set[tuple[Any, ...]] = set()
        self._findable = False
        self._resolved: tuple[conf.Settings | None, Options] = (None, Options())

    def __repr__(self) -> str:
        return f"<job {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """By name, as a function is pickled, so that it can go to a `multiprocessing` pool."""
        changes = {
            "_overrides": self._overrides,
            "_run_after": self._run_after,
            "_given_meta": self._given_meta,
        }
        return _unpickle, (self.function.__module__, self.name, changes)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    # Type checkers should go on saying that these do not exist.
    if not TYPE_CHECKING:
        delay = _celerys("delay", "enqueue(...)")
        delay_on_commit = _celerys("delay_on_commit", "enqueue(...)")
        apply_async = _celerys("apply_async", "using(...).enqueue(...)")
        apply_async_on_commit = _celerys("apply_async_on_commit", "using(...).enqueue(...)")
        s = _celerys("s", "prepare(...)")
        si = _celerys("si", "prepare(...)")

    @property
    def options(self) -> Options:
        config = conf.get()
        if self._resolved[0] is not config:
            values = config.defaults | self.given
            if route := config.route(self.name):
                values["queue_name"] = route
            if self.is_async:
                values["atomic"] = False
            self._resolved = (config, Options(**values | self._overrides))
        return self._resolved[1]

    @property
    def template_fields(self) -> set[str]:
        """The arguments, or the fields of an event, that its key, limit and fair_by read."""
        limit = self.given.get("limit")
        templates = (self.given.get("key"), self.given.get("fair_by"), limit and limit.name)
        return {name for text in templates if text for name in template_fields(text)}

    @property
    def may_take_event(self) -> bool:
        """Whether its first parameter is annotated as an Event, or else is called `event`."""
        for first in self.signature.parameters:
            if (annotation := annotation_of(self.declared, first)) is None:
                return first in ("event", "evt", "ev", "e")
            return first == "event" or "Event" in str(annotation)
        return False

    @suggests_keywords
    def using(
        self,
        *,
        queue_name: str | None = None,
        priority: int | None = None,
        run_after: Duration | datetime | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> Self:
        """The same job, with another queue or priority, for later, or with more in its meta."""
        other = copy.copy(self)
        other._overrides = dict(self._overrides)
        other._resolved = (None, self._resolved[1])
        if queue_name is not None:
            other._overrides["queue_name"] = clean_queue_name(queue_name)
        if priority is not None:
            other._overrides["priority"] = clean_priority(priority, "priority")
        if run_after is not None:
            other._run_after = clean_when(run_after, "run_after")
        if meta is not None:
            other._given_meta = self._given_meta | clean_meta(meta, conf.get().max_payload)
        return other

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        return self.prepare(*args, **kwargs).enqueue()

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        return await sync_to_async(self.enqueue)(*args, **kwargs)

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Call:
        """A call for `enqueue_many`, `chain`, `batch` or `schedule`. It stores nothing yet."""
        captured = contexts.capture(conf.get().contexts)
        return self.build(args, kwargs, captured, current_job.trail.get())

    def build(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        captured: dict[str, Any],
        trail: tuple[str, ...] = (),
        *,
        entries: dict[str, Any] | None = None,
    ) -> Call:
        """`prepare`, with these contexts in place of the caller's, and more envelope entries."""
        if not self._findable:
            self._check_findable()
        self.check_arguments(args, kwargs)
        config, options = conf.get(), self.options
        subject = _subject(args, kwargs)
        envelope: dict[str, Any] = {"context": captured} if captured else {}
        if self._given_meta:
            envelope["meta"] = self._given_meta
        if entries:
            envelope |= entries
        if type(subject) is Event:
            trail = (*trail, self.name)
        if trail:
            envelope["trail"] = list(trail)
        try:
            text = payload.encode(args, kwargs, envelope, config.max_payload)
        except PayloadError as error:
            self._blame(error, self.named(args, kwargs) | captured | {"meta": self._given_meta})

        call = Call(self.name, options.queue_name, -options.priority, text, self._run_after)
        if config.scoped_contexts:
            call.scope_hash = scopes.hash_of(captured)
            if not options.fair_by and (scope := keys.scope_of(captured)):
                call.group_hash = keys.group_hash(scope)
        if isinstance(subject, Event):
            call.record_hash = record_hash(subject.model, subject.pk)
            call.event_action = subject.action
        elif subject is not None:
            call.record_hash = record_hash(subject._meta.model, subject.pk)
        if len(trail) > current_job.MAX_HOPS:
            call.refusal = ("Handler loop", current_job.describe_loop(trail))
        if options.limit or options.keyed or options.fair_by:
            try:
                keys.assign(call, self, self.named(args, kwargs, defaults=True), subject, captured)
            except ValueError as error:
                # A write never fails because of what the row holds.
                if not isinstance(subject, Event):
                    raise ValueError(f"Cannot enqueue {self.name}. {error}") from error
                call.refusal = ("Bad key", str(error))
        return call

    def check_arguments(self, args: Any, kwargs: dict[str, Any]) -> None:
        """Raise TypeError unless the function accepts these arguments."""
        shape = (len(args), *kwargs)
        if shape not in self._shapes:
            try:
                self.signature.bind(*args, **kwargs)
            except TypeError as error:
                parameters = ", ".join(self.signature.parameters)
                raise TypeError(f"{self.name}({parameters}): {error}.") from None
            if len(self._shapes) < 1000:
                self._shapes.add(shape)

    def named(self, args: Any, kwargs: dict[str, Any], *, defaults: bool = False) -> dict[str, Any]:
        """The arguments by name. Raises TypeError if the function does not accept them."""
        bound = self.signature.bind(*args, **kwargs)
        if defaults:
            bound.apply_defaults()
        named: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            spread = self.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            named.update(value if spread else {name: value})
        return named

    def _blame(self, error: PayloadError, named: dict[str, Any]) -> NoReturn:
        """Raise the error again, naming the argument that cannot be stored or is the largest."""
        sizes = {}
        for name, value in named.items():
            try:
                sizes[name] = len(codec.dumps(value, conf.get().max_payload))
            except PayloadError as own_error:
                culprit, error = name, own_error
                break
        else:
            culprit = max(sizes, key=sizes.__getitem__, default="")
        raise PayloadError(f'Cannot enqueue {self.name} with this "{culprit}": {error}.') from None

    def _check_findable(self) -> None:
        module = self.function.__module__
        importable = self.name == self.path and registry.in_project(self.name.rpartition(".")[0])
        importable = importable and "." not in self.function.__qualname__
        if module == "__main__" or not (self.loaded_at_startup or importable):
            raise UnknownJobError(
                f"No worker could find {self.path}. Define it at the top level of an installed "
                "app's jobs.py, or of a module that jobs.py imports, and not lazily."
            )
        self._findable = True


@overload
def job[**P, R](
    function: Callable[P, R], /, **options: Unpack[GivenOptions]
) -> JobDefinition[P, R]: ...
@overload
def job[**P, R](
    **options: Unpack[GivenOptions],
) -> Callable[[Callable[P, R]], JobDefinition[P, R]]: ...
def job(function: Any = None, /, **options: Unpack[GivenOptions]) -> Any:
    """Make a function a job."""
    if function is None:
        return lambda function: JobDefinition(function, options)
    return JobDefinition(function, options)


def enqueue(name: str | JobDefinition[..., Any], /, *args: Any, **kwargs: Any) -> Job:
    """Enqueue a job by its name."""
    if not isinstance(name, str | JobDefinition):
        raise TypeError(f"enqueue() takes a job's name, not {name!r}. Is its @job missing?")
    return (registry.get(name) if isinstance(name, str) else name).enqueue(*args, **kwargs)


def enqueue_many(calls: Iterable[Call], /) -> int:
    """Enqueue all of the calls or none of them, and return how many there were."""
    return int(engine().many(calls))


def _unpickle(module: str, name: str, changes: dict[str, Any]) -> JobDefinition[..., Any]:
    import_module(module)
    definition = registry.get(name)
    if changes["_overrides"] or changes["_given_meta"] or changes["_run_after"] is not None:
        definition = definition.using()
        vars(definition).update(changes)
    return definition


def _subject(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Event | models.Model | None:
    for value in (*args, *kwargs.values()) if kwargs else args:
        if isinstance(value, (Event, models.Model)):
            return value
    return None
