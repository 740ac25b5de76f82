"""What people are shown for a limit or a group, of which the table holds only a hash.

A name is worked out again from one of its jobs, with secrets masked and without loading a record.
"""

from contextlib import suppress
from uuid import UUID

from django_jobs.api import registry, scopes
from django_jobs.api.redaction import JobRedactor
from django_jobs.api.templates import fill
from django_jobs.serialization.event import Event
from django_jobs.serialization.placeholders import Reference


def of_limit(job_name: str, payload: str) -> str:
    if not (limit := registry.options_of(job_name).limit):
        return job_name
    redactor = JobRedactor(job_name, payload)
    # Each tenant has its own limit of such a name.
    scope = _scope(redactor) if limit.fields else ""
    return _filled(limit.name, redactor) + (f" ({scope})" if scope else "")


def of_group(job_name: str, payload: str) -> str:
    redactor = JobRedactor(job_name, payload)
    if template := registry.options_of(job_name).fair_by:
        return _filled(template, redactor)
    return _scope(redactor)


def _scope(redactor: JobRedactor) -> str:
    scoped = scopes.of(redactor.envelope.get("context", {}))
    return ", ".join(f"{name} {value}" for name, value in redactor.value(scoped).items())


def _filled(template: str, redactor: JobRedactor) -> str:
    """The template itself stands in where it would show a record's values."""
    definition = registry.find(redactor.name)
    parameters = definition.signature.parameters if definition else {}
    values = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    values = redactor.value(values) | (redactor.arguments or {})
    event = next((value for value in values.values() if isinstance(value, Event)), None)
    if event:
        # Not everyone who sees a limit may see the record, so only its ids are filled in.
        values |= {n: v for n, v in event.data.items() if isinstance(v, int | UUID)}
    with suppress(ValueError):
        pieces = fill(template, values)
        return "".join(
            str(value.pk) if type(value) is Reference else text for value, text in pieces
        )
    return template.strip()
