"""System checks for declarations."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.apps import AppConfig, apps
from django.core.checks import CheckMessage, Error, Warning  # noqa: A004
from django.db import router
from django.db.models import Model

from django_jobs.events import declarations
from django_jobs.events.declarations import Misdeclared
from django_jobs.events.handlers import Handler, resolve
from django_jobs.models.base import alias
from django_jobs.utils.text import did_you_mean


def check_events(app_configs: Sequence[AppConfig] | None, **kwargs: Any) -> list[CheckMessage]:
    found = list(_check_watched())
    for config in apps.get_app_configs() if app_configs is None else app_configs:
        for model in config.get_models(include_auto_created=True):
            found += _check_model(model)
    return [message for i, message in enumerate(found) if message not in found[:i]]


def _check_watched() -> Iterator[CheckMessage]:
    labels = [model._meta.label for model in apps.get_models(include_auto_created=True)]
    for subject, _ in declarations.watched:
        if isinstance(subject, str):
            label = subject
        elif subject._meta.swapped:
            label = subject._meta.label_lower
        else:
            continue
        if label not in map(str.lower, labels):
            message = f'watch() names "{label}", which is not an installed model.'
            yield Error(message + did_you_mean(label, labels), id="django_jobs.E106")


def _check_model(model: type[Model]) -> Iterator[CheckMessage]:
    for events in declarations.declared_on(model):
        for index in range(len(events.handlers)):
            try:
                handler = resolve(model, events, index)
            except Misdeclared as error:
                yield Error(str(error), obj=model, id=f"django_jobs.E{error.number}")
                continue
            for number, message in [*_check_on_delete(handler), *_check_job(handler)]:
                yield Error(message, obj=model, id=f"django_jobs.E{number}")
            if handler.job and (home := router.db_for_write(model)) != alias():
                yield Warning(
                    f'{model._meta.label} is written to the database "{home}" and jobs to '
                    f'"{alias()}". Its jobs are enqueued after the commit, so a crash between '
                    "the two loses them.",
                    hint="Route django_jobs and this model to the same database.",
                    obj=model,
                    id="django_jobs.W101",
                )


def _check_on_delete(handler: Handler) -> Iterator[tuple[int, str]]:
    # A timer whose record has gone unseen finds that out when it runs.
    for field in () if handler.timer else handler.model._meta.concrete_fields:
        on_delete = getattr(field.remote_field, "on_delete", None)
        # Only DB_CASCADE and its kin have an operation.
        operation = getattr(on_delete, "operation", None)
        hidden = (
            handler.action == "delete" if operation == "CASCADE" else handler.sees([field.attname])
        )
        if operation and hidden:
            message = (
                f"With on_delete={on_delete} on {field}, the database writes these rows unseen, "
                f"and {handler.name} would miss events. Use {str(on_delete).removeprefix('DB_')}."
            )
            yield 107, message


def _check_job(handler: Handler) -> Iterator[tuple[int, str]]:
    if not (job := handler.job):
        return
    if job.options.once_per:
        yield (108, f"{job.name} has once_per, which would drop events. Use unique or debounce.")
    columns = [field.attname for field in handler.model._meta.concrete_fields]
    for name in sorted(job.template_fields - job.signature.parameters.keys()):
        reads = f'The key or limit of {job.name} reads "{{{name}}}", which'
        if name not in columns:
            yield (109, f"{reads} is not in the event's data.{did_you_mean(name, columns)}")
        elif name in handler.omitted:
            yield (109, f"{reads} is omitted from the event. Name it in Events(include=...).")
