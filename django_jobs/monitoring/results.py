"""What a job and its steps returned, as the admin and the commands may show it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from django_jobs.api import registry
from django_jobs.models import Job
from django_jobs.serialization import codec, payload
from django_jobs.serialization.masking import is_secret, masked, scrubber


class Results:
    def __init__(self, job: Job) -> None:
        self.job = job

    def load(self, text: str, step: str | None = None) -> Any:
        """The job's result or a step's. It is a secret if the name of what made it says so.

        The keys of dicts and bytes may still hold a secret, so `scrub` them once they are text.
        """
        name = self.job.name.rpartition(".")[2] if step is None else step
        value = masked(codec.loads(text, codec.unloaded), secret=is_secret(name))
        # Before formatting, which escapes and wraps a secret so that it no longer matches.
        return masked(value, self.scrub, secret=True)

    def scrub(self, value: Any) -> Any:
        """Mask the job's secret arguments where text repeats them."""
        return self._scrubber(value) if isinstance(value, str) else value

    @cached_property
    def _scrubber(self) -> Callable[[str], str]:
        args, kwargs, _ = payload.decode_or_empty(self.job.payload)
        named = {"": args} | kwargs
        if definition := registry.find(self.job.name):
            with suppress(TypeError):
                named = definition.named(args, kwargs)
        return scrubber(named)
