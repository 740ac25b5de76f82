"""The mistakes that are refused where a job is defined, one sentence for each."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from django_jobs.utils.text import did_you_mean

if TYPE_CHECKING:
    from django_jobs.api.definitions import JobDefinition


def check(definition: JobDefinition[..., Any]) -> None:
    """Raises TypeError or ValueError."""
    _check_function(definition)
    _check_templates(definition)


def _check_function(definition: JobDefinition[..., Any]) -> None:
    function = definition.function
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("A generator cannot be a job, since calling it runs none of its code.")
    if definition.is_async and definition.given.get("atomic"):
        raise ValueError("atomic=True needs a plain def: Django has no async transactions.")
    owner = function.__qualname__.rpartition(".")[0]
    first = next(iter(definition.signature.parameters), "")
    if owner and not owner.endswith(">") and first in ("self", "cls"):
        raise TypeError("A method cannot be a job. Make it a function or a @staticmethod.")


def _check_templates(definition: JobDefinition[..., Any]) -> None:
    parameters = definition.signature.parameters
    for option, what in (("key", "key"), ("fair_by", "group")):
        if (text := (definition.given.get(option) or "").strip()) in parameters:
            raise ValueError(f'{option}="{text}" is one {what} for all calls. Write "{{{text}}}".')
    if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return
    # `may_take_event` reads an annotation, which can set off a lazy import, so it is asked last.
    unknown = definition.template_fields - parameters.keys()
    if unknown and not definition.may_take_event:
        name = min(unknown)
        raise ValueError(
            f'Its key, limit or fair_by reads "{{{name}}}", which is not one of its arguments '
            f"({', '.join(parameters)}).{did_you_mean(name, parameters)} "
            "To read an event's data, annotate the first parameter with Event."
        )
