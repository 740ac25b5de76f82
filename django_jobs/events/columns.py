"""Which of a model's columns a declaration means, and which ones its events pass over."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.core.exceptions import FieldDoesNotExist
from django.db import models

from django_jobs.events.declarations import Events, Misdeclared
from django_jobs.serialization.secret_names import is_omitted_field
from django_jobs.utils.text import did_you_mean

_TEXT_TYPES = {"CharField", "TextField", "UUIDField", "JSONField", "ArrayField", "HStoreField"}
# Field classes that stamp every save without setting `auto_now`, such as django-model-utils' one.
_STAMPING_FIELDS = {"AutoLastModifiedField", "AutoDateTimeField", "ModificationDateTimeField"}


def changes_at_every_save(field: Any) -> bool:
    kinds = (kind.__name__ for kind in type(field).__mro__)
    return bool(getattr(field, "auto_now", False)) or not _STAMPING_FIELDS.isdisjoint(kinds)


def with_companions(model: type[models.Model], names: frozenset[str]) -> frozenset[str]:
    """Adds the other columns in which a library keeps these fields, such as a price's currency."""
    fields = model._meta.concrete_fields
    named = [field for field in fields if field.attname in names]
    return names | {f.attname for f in fields if any(_is_part_of(f, whole) for whole in named)}


def _is_part_of(field: Any, whole: Any) -> bool:
    if field is whole:
        return False
    # django-money lets its currency column have any name, and django-modeltranslation has one
    # column for each language.
    if field.name == getattr(whole, "currency_field_name", None):
        return True
    owners = (getattr(field, link, None) for link in ("price_field", "translated_field"))
    if any(getattr(owner, "name", None) == whole.name for owner in owners):
        return True
    # A column that a custom field has added to the model comes with that field's name before it.
    is_custom = not type(whole).__module__.startswith("django.")
    adds_columns = type(whole).contribute_to_class.__module__.partition(".")[0] != "django"
    is_named_after = field.name.lstrip("_").startswith(f"{whole.name}_")
    is_stamp = isinstance(field, models.DateField)
    return is_custom and adds_columns and is_named_after and not (field.editable or is_stamp)


def attnames(model: type[models.Model], names: Iterable[Any]) -> frozenset[str]:
    meta = model._meta
    known = {name: f.attname for f in meta.concrete_fields for name in (f.name, f.attname)}
    names = [str(name).strip() for name in names]
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known)
            if any(f.name == name for f in meta.many_to_many):
                hint = f" For its links, use watch({meta.object_name}.{name}.through, ...)."
            raise Misdeclared(104, f'{meta.object_name} has no column "{name}".{hint}')
    return frozenset(known[name] for name in names)


def omitted(model: type[models.Model], events: Events) -> tuple[str, ...]:
    include, exclude = attnames(model, events.include), attnames(model, events.exclude)
    if both := include & exclude:
        raise Misdeclared(105, f'"{min(both)}" is in both include and exclude. Keep one.')
    return tuple(
        f.attname
        for f in model._meta.concrete_fields
        if f.attname in exclude or (f.attname not in include and _is_private(f))
    )


def _is_private(field: Any) -> bool:
    if field.is_relation:
        # Django's own checks report a key that points nowhere.
        with suppress(ValueError, FieldDoesNotExist):
            return _is_private(field.target_field)
        return False
    # What is encrypted in its own table would lie in the queue in the clear.
    if any("encrypt" in kind.__name__.lower() for kind in type(field).__mro__):
        return True
    stored = field.output_field if field.generated else field
    kind = stored.get_internal_type()
    is_text = kind in _TEXT_TYPES or isinstance(stored, models.CharField | models.TextField)
    return kind == "BinaryField" or (is_text and is_omitted_field(field.name))
