"""Requests from other services: JSON that names a job with `external=True`."""

import json
import math
from typing import Any

from django_jobs.api import registry
from django_jobs.api.calls import Call
from django_jobs.api.definitions import job
from django_jobs.drivers import receipts
from django_jobs.exceptions import Fail
from django_jobs.serialization import payload
from django_jobs.utils.text import did_you_mean, one_line

_SHAPE = 'A request looks like {"job": "name", "args": [...], "kwargs": {...}}.'
_KEYS = ("job", "args", "kwargs")


def accept(message_id: str, body: str) -> None:
    """Commit the message's job, or a failed one that says why not, unless that was done before."""
    try:
        call = _read(body)
    except Fail as reason:
        # Never under the name that was asked for, or Retry in the admin would run that job.
        text = payload.encode([], {"message_id": message_id, "secret_body": body}, {})
        call = Call(refused_request.name, refused_request.options.queue_name, 0, text)
        call.refusal = ("Refused request", str(reason))
    receipts.enqueue_once(message_id, call)


@job(max_attempts=1, atomic=True)
def refused_request(message_id: str, secret_body: str) -> int:
    """Retrying it judges the request again. Any of the body may be a secret, hence its name."""
    return _read(secret_body).enqueue().pk


def _read(body: str) -> Call:
    name, args, kwargs = _parse(body)
    # Not registry.find(), which imports.
    definition = registry.definitions.get(name)
    if definition is None or not definition.options.external:
        offered = [n for n, known in list(registry.definitions.items()) if known.options.external]
        name = one_line(name, 255)
        raise Fail(f'No job called "{name}" has external=True.{did_you_mean(name, offered)}')
    try:
        return definition.build(tuple(args), kwargs, {})
    except Exception as error:
        # Whatever escaped here would bring the message back for ever.
        raise Fail(f"The request's arguments cannot be used: {error}") from None


def _parse(body: str) -> tuple[str, list[Any], dict[str, Any]]:
    try:
        request = json.loads(body, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        raise Fail(f"The message is not JSON: {error}. {_SHAPE}") from None
    if not isinstance(request, dict) or not isinstance(request.get("job"), str):
        raise Fail(f"The message names no job. {_SHAPE}")
    for key in sorted(request.keys() - _KEYS):
        raise Fail(f'The message has an unknown key "{one_line(key, 50)}". {_SHAPE}')
    # Many languages write an empty list or map as null.
    match request.get("args"), request.get("kwargs"):
        case (list() | None) as args, (dict() | None) as kwargs:
            return request["job"].strip(), args or [], kwargs or {}
    raise Fail(f'"args" must be a list and "kwargs" an object. {_SHAPE}')


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"it holds {text}")
    return number
