"""What the `on_enqueue` of a middleware is given."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

from django_jobs.api import conf
from django_jobs.api.calls import Call
from django_jobs.api.options import clean_meta, clean_priority, clean_queue_name
from django_jobs.serialization import codec, payload


class NewJob:
    """A job that is about to be stored. `meta`, `queue_name` and `priority` may be changed.

    It is a copy, so a prepared call that is enqueued twice starts afresh each time.
    """

    def __init__(self, call: Call, find_origin: Callable[[Call], dict[str, Any]]) -> None:
        self._call, self._find_origin = call, find_origin
        self._stored = payload.decode(call.payload)
        self.queue_name = call.queue_name
        self.priority = -call.priority_rank
        self.meta: dict[str, Any] = {}
        if given := self._stored[2].get("meta"):
            self.meta = codec.loads(codec.dumps(given), codec.Reference.load_if_present)
        self._had_meta = bool(given)

    def __repr__(self) -> str:
        return f"<new job {self.name}>"

    @property
    def name(self) -> str:
        return self._call.name

    @property
    def args(self) -> list[Any]:
        return self._loaded[0]

    @property
    def kwargs(self) -> dict[str, Any]:
        return self._loaded[1]

    @property
    def is_unattended(self) -> bool:
        """Whether it comes from a schedule, from outside or from a job's end, not from a caller."""
        return self._call.is_unattended

    @cached_property
    def origin_meta(self) -> dict[str, Any]:
        """For a hook, the meta of the job that ended; for a batch's callback, of a member."""
        return self._find_origin(self._call)

    @cached_property
    def _loaded(self) -> payload.Parts:
        return payload.decode(self._call.payload, codec.Reference.load_if_present)

    def after(self, hooks: Iterable[Callable[[NewJob], None]]) -> Call:
        """Call each `on_enqueue`, and return the call as they have left it."""
        for on_enqueue in hooks:
            on_enqueue(self)
        call, (args, kwargs, envelope) = self._call, self._stored
        text = call.payload
        if self.meta or self._had_meta:
            # Limited by itself, since an event may have been fitted to the last byte of the limit.
            meta = clean_meta(self.meta, conf.get().max_payload)
            text = payload.encode(args, kwargs, envelope | {"meta": meta})
        queue_name = clean_queue_name(self.queue_name)
        rank = -clean_priority(self.priority, "priority")
        return replace(call, payload=text, queue_name=queue_name, priority_rank=rank)
