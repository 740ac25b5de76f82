"""What stands for a record or an object of the project's own class, until it is loaded.

Reading stored text gives placeholders, which takes no query and runs none of the project's code.
That is all that pages and commands need. A job's run loads them, inside the job's contexts.
"""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.apps import apps
from django.db import models

from django_jobs.exceptions import MissingRecordError, PayloadError
from django_jobs.serialization import objects
from django_jobs.serialization.secret_names import has_secret_pk
from django_jobs.utils.query_caches import load_record


class Placeholder:
    def load(self) -> Any:
        return self._load()

    def load_if_present(self) -> Any:
        """The value, or this placeholder if the value's record or class is gone."""
        try:
            return self._load()
        except MissingRecordError, PayloadError:
            return self

    def _load(self) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Reference(Placeholder):
    """A record that was passed to a job or returned by one."""

    label: str
    pk: Any
    using: str

    def __repr__(self) -> str:
        return f"<{self.label} {self.pk}>"

    def _load(self) -> models.Model:
        try:
            model = apps.get_model(self.label)
        except LookupError:
            raise MissingRecordError(f"The model {self.label} no longer exists.") from None
        record: models.Model | None = load_record(model, self.using, self.pk)
        if record is None:
            # This goes into logs and mails, and a key of text may be a session's or a token.
            is_harmless = isinstance(self.pk, int | UUID) and not has_secret_pk(self.label)
            shown = f"{self.label} {self.pk}" if is_harmless else self.label
            raise MissingRecordError(f"The record {shown} no longer exists.")
        return record


@dataclass(frozen=True)
class StoredObject(Placeholder):
    """An enum member, a dataclass or the like: its class's "module:name", and what it holds."""

    kind: str
    path: str
    state: Any
    signature: str = ""

    def __hash__(self) -> int:
        return hash((self.path, repr(self.state)))

    def __repr__(self) -> str:
        if self.kind == "enum" and isinstance(self.state, str):
            return f"{self.class_name}.{self.state}"
        if self.kind in ("fields", "namedtuple") and isinstance(self.state, dict):
            fields = ", ".join(f"{name}={value!r}" for name, value in self.shown_state.items())
            return f"{self.class_name}({fields})"
        is_subclass = self.kind == "subclass" and isinstance(self.state, list) and self.state
        return f"{self.class_name}({self.state[0] if is_subclass else self.state!r})"

    @property
    def class_name(self) -> str:
        return self.path.partition("[")[0].rpartition(":")[2]

    @property
    def shown_state(self) -> Any:
        """The state without pydantic's notes, and with its extra and private fields spread out."""
        if self.kind != "fields" or not isinstance(self.state, dict):
            return self.state
        shown: dict[Any, Any] = {}
        for name, value in self.state.items():
            if not str(name).startswith("__"):
                shown[name] = value
            elif isinstance(value, dict):
                shown |= value
        return shown

    def _load(self) -> Any:
        return objects.rebuild(self.kind, self.path, self.signature, self.state)
