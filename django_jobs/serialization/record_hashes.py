"""The hash by which a job is found from the record that it is about."""

from functools import lru_cache
from typing import Any

from django.db import models

from django_jobs.utils.text import digest


def record_hash(model: type[models.Model], pk: Any) -> str:
    """The same for a record whether it is seen through its model, a proxy, a parent or a child."""
    label, fields = _root_of(model)
    if type(pk) is int:
        return digest(f"{label} {pk}")
    values = pk if isinstance(pk, tuple | list) else [pk]
    parts = [str(field.to_python(value)) for field, value in zip(fields, values, strict=False)]
    return digest(f"{label} {chr(0).join(parts)}")


@lru_cache(maxsize=1024)
def _root_of(model: type[models.Model]) -> tuple[str, list[Any]]:
    """The label and the key's fields of the concrete model that the primary key comes from."""
    meta = (model._meta.concrete_model or model)._meta
    while (link := meta.pk.remote_field) and link.parent_link:
        meta = link.model._meta.concrete_model._meta  # type: ignore[union-attr]
    return meta.label_lower, list(meta.pk_fields)
