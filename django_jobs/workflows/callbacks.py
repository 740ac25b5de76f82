"""How a batch stores the callbacks that it has not enqueued yet.

The format is a dict of entries by occasion ("then", "catch", "finally_"). An entry has the keys
below, whatever the fields of `Call` are called. A key that is missing has its default, and one that
is not listed is ignored.
"""

from collections.abc import Mapping

from django_jobs.api.calls import Call
from django_jobs.serialization import codec

# Each stored key, and the field of `Call` that it holds.
_FIELDS = {
    "name": "name",
    "queue_name": "queue_name",
    "priority_rank": "priority_rank",
    "payload": "payload",
    "run_after": "run_after",
    "record_hash": "record_hash",
    "scope_hash": "scope_hash",
    "event_action": "event_action",
    "key_hash": "key_hash",
    "limit_hash": "limit_hash",
    "group_hash": "group_hash",
    "debounce": "debounce",
}


def dumps(callbacks: Mapping[str, Call]) -> str:
    return codec.dumps(
        {
            occasion: {key: getattr(call, field) for key, field in _FIELDS.items()}
            for occasion, call in callbacks.items()
        }
    )


def loads(text: str) -> dict[str, Call]:
    return {
        occasion: Call(**{field: entry[key] for key, field in _FIELDS.items() if key in entry})
        for occasion, entry in codec.loads(text).items()
    }
