"""The one redactor of a job, through which every page, command, mail and log shows that job."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from django.utils.translation import gettext

from django_jobs.api import registry
from django_jobs.exceptions import PayloadError
from django_jobs.serialization import codec
from django_jobs.serialization.payload import decode
from django_jobs.serialization.redactor import MASK, Redactor
from django_jobs.serialization.secret_names import PAYLOAD_PATTERN, is_secret

# By job name, values that come from the code and not from the payload, and may hold secrets too. A
# scheduled command's line is one.
constants: dict[str, Any] = {}
# Matches a payload that may need masking. Besides secret names, that is a record or an event, which
# may be hidden from the viewer, and a tagged str or bytes, whose base64 hides what it holds.
_NOTEWORTHY = re.compile(rf'{PAYLOAD_PATTERN}|"\$":"(record|event|str|bytes)"')


class JobRedactor(Redactor):
    """Knows the secrets in a job's arguments, defaults and envelope, whatever its row holds.

    A record among the arguments is stored by its key alone, so there is no telling which words of
    an error or a result come from it. Whoever may not view that record is shown neither.
    """

    def __init__(
        self, name: str, payload: str, may_view: Callable[[str], bool] = lambda label: True
    ) -> None:
        super().__init__(may_view)
        self.name = name
        self.envelope: dict[str, Any] = {}
        self._named: dict[str, Any] | None = None
        self._unnamed: list[str] = []
        with suppress(PayloadError):
            args, kwargs, self.envelope = decode(payload)
            self._named = self._by_name(args, kwargs)
        # Going through a large payload value by value would slow down every list that shows it.
        self._is_harmless = not (
            _NOTEWORTHY.search(payload.lower()) or any(map(is_secret, self._named or ()))
        )
        if not self._is_harmless:
            self.learn(self._named)
        # Only arguments count: a context may put the user who acted into every job.
        self.withheld_for = sorted(self._hidden_references)
        if not self._is_harmless:
            self.learn(self.envelope)
        self.learn(constants.get(name))
        if definition := registry.find(name):
            for parameter in definition.signature.parameters.values():
                if isinstance(parameter.default, str | bytes):
                    self.learn(parameter.default, parameter.name)

    @cached_property
    def arguments(self) -> dict[str, Any] | None:
        """The masked arguments by name, or None if the payload cannot be read."""
        if self._named is None:
            return None
        shown = self._named
        if self.has_secrets or not self._is_harmless:
            shown = {name: self._masked(value, name) for name, value in shown.items()}
        return shown | dict.fromkeys(self._unnamed, MASK)

    def text(self, text: str) -> str:
        if text and self.withheld_for:
            models = ", ".join(self.withheld_for)
            return gettext("Hidden: you need the permission to view %s.") % models
        return super().text(text)

    def learn_steps(self, steps: Iterable[tuple[str, str]]) -> None:
        """Learn the secrets in steps' names and stored results, which the rest may repeat."""
        for name, text in steps:
            with suppress(PayloadError):
                self.result(text, name)

    def result(self, text: str, step: str | None = None) -> Any:
        """The job's stored result or a step's, masked. Raises PayloadError if it cannot be read.

        All of it is secret if the name of the job or the step says so, as `fetch_token` does.
        """
        name = self.name.rpartition(".")[2] if step is None else step
        value = codec.loads(text, codec.unloaded)
        # A number from `purge_tokens` or `reset_password` is a count or an id.
        is_count = isinstance(value, int) and abs(value) < 1000
        shown = self.value(value, "" if is_count else name)
        return self.text(text) if self.withheld_for and value is not None else shown

    def _by_name(self, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        if definition := registry.find(self.name):
            with suppress(TypeError):
                return definition.named(args, kwargs)
        # Without the signature, any positional text might be a secret.
        numbered = {str(number): value for number, value in enumerate(args, 1)}
        self._unnamed = [name for name, value in numbered.items() if isinstance(value, str | bytes)]
        return numbered | kwargs


def masked_command(argv: Sequence[str]) -> list[str]:
    """A command's words, without the values of options such as `--password x` and `--token=x`."""
    words: list[str] = Redactor().value(["", "", *argv])[2:]
    for index, word in enumerate(words):
        name, equals, _ = word.partition("=")
        if equals and is_secret(name) and "/" not in name:
            words[index] = f"{name}={MASK}"
    return words
