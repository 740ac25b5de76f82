"""The forms that pick a job from a list and check typed arguments against its signature.

Arguments are typed as JSON. Where the job annotates a parameter with a type that JSON lacks, such
as a model or a date, the typed value is converted to it.
"""

import json
from collections.abc import Mapping
from inspect import Parameter
from types import GenericAlias
from typing import Any

from django import forms
from django.apps import apps
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_jobs.admin import conversion
from django_jobs.api import registry
from django_jobs.api.access import Viewer
from django_jobs.api.calls import Call
from django_jobs.api.definitions import JobDefinition
from django_jobs.models import Schedule
from django_jobs.scheduler import stored
from django_jobs.scheduler.forms import TimesForm, write_when
from django_jobs.serialization import codec, payload
from django_jobs.serialization.placeholders import Placeholder, Reference
from django_jobs.serialization.redactor import MASK, Redactor
from django_jobs.utils.text import did_you_mean

Definition = JobDefinition[..., Any]

# Phones and word processors replace the quotes that JSON needs.
_STRAIGHT_QUOTES = str.maketrans("“”„", '"""')


class JobCallForm(forms.Form):
    """Once it is valid, `call` is the job with its arguments, ready to enqueue.

    `viewer` may name only records of models that they may view. `stored` is a job's name and its
    arguments by name, to start from. They are shown masked, and each one that is left as shown
    keeps its stored value.
    """

    job = forms.ChoiceField(label=_("Job"))
    arguments = forms.CharField(
        label=_("Arguments"),
        required=False,
        widget=forms.Textarea({"rows": 4, "spellcheck": "false", "autocapitalize": "off"}),
        help_text=_('As JSON, like {"period": "weekly"}. Give a record by its id.'),
    )
    call: Call

    def __init__(
        self,
        *args: Any,
        viewer: Viewer,
        stored: tuple[str, Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.viewer = viewer
        self.jobs = offered_jobs()
        self.stored_job, self.stored = stored or ("", {})
        redactor = Redactor()
        redactor.learn(dict(self.stored))
        self.shown = {n: _as_json(redactor.value(value, n)) for n, value in self.stored.items()}
        if definition := self.stored_job and registry.find(self.stored_job):
            self.stored_job = definition.name
            self.jobs[definition.name] = definition
            text = json.dumps(self.shown, ensure_ascii=False, indent=2) if self.shown else ""
            self.initial = {"job": definition.name, "arguments": text, **self.initial}
        choices = [(name, describe(job)) for name, job in sorted(self.jobs.items())]
        self.fields["job"].choices = [("", "---------"), *choices]  # type: ignore[attr-defined]

    def clean_arguments(self) -> Any:
        text = self.cleaned_data["arguments"] or "{}"
        for spelling in (text, text.translate(_STRAIGHT_QUOTES)):
            try:
                values = json.loads(spelling)
            except (ValueError, RecursionError) as error:
                reason = error
            else:
                return values if isinstance(values, dict | list) else [values]
        message = gettext('This is not JSON (%s). Write it like {"order": 5} or [5, "text"].')
        raise ValidationError(message % reason)

    def clean(self) -> dict[str, Any] | None:
        if {"job", "arguments"} <= self.cleaned_data.keys():
            definition = self.jobs[self.cleaned_data["job"]]
            try:
                args, kwargs = self.convert(definition, self.cleaned_data["arguments"])
                self.call = self.prepare(definition, args, kwargs)
            except (TypeError, ValueError, LookupError, ObjectDoesNotExist) as error:
                self.add_error("arguments", str(error))
        return super().clean()

    def prepare(self, definition: Definition, args: Any, kwargs: dict[str, Any]) -> Call:
        """Override this to set a queue or a priority from fields of your own."""
        return definition.prepare(*args, **kwargs)

    def convert(self, definition: Definition, typed: Any) -> tuple[Any, dict[str, Any]]:
        """The positional and keyword arguments that the typed JSON stands for."""
        parameters = definition.signature.parameters
        if isinstance(typed, list):
            definition.check_arguments(typed, {})
            typed = dict(definition.signature.bind(*typed).arguments)
        named = {name: self._value(definition, name, value) for name, value in typed.items()}
        if not any(each.kind is Parameter.VAR_KEYWORD for each in parameters.values()):
            for name in sorted(named.keys() - parameters.keys()):
                message = gettext('%(job)s has no argument "%(name)s".')
                values = {"job": describe(definition), "name": name}
                raise TypeError(message % values + did_you_mean(name, parameters))
        return _spread(definition, named)

    def _value(self, definition: Definition, name: str, typed: Any) -> Any:
        # A stored value stays with its job, since another job might print it.
        if name in self.shown and typed == self.shown[name] and definition.name == self.stored_job:
            return codec.loads(codec.dumps(self.stored[name]), Placeholder.load_if_present)
        if self.stored and MASK in json.dumps(typed):
            raise ValueError(gettext('Type the hidden part of "%s" again.') % name)
        parameter = definition.signature.parameters.get(name)
        if parameter and parameter.kind is Parameter.VAR_KEYWORD:
            return typed
        hint = parameter and conversion.hint_of(definition.declared, name)
        if hint and parameter and parameter.kind is Parameter.VAR_POSITIONAL:
            hint = GenericAlias(list, hint)
        if not hint and typed is not None:
            hint = _hint_from(self.stored.get(name))
        try:
            return conversion.convert(typed, hint, self.viewer)
        except ValidationError as error:
            raise ValueError(f'"{name}": {" ".join(error.messages)}') from None


class ScheduleForm(TimesForm, JobCallForm):
    name = forms.CharField(
        label=_("Name"),
        widget=forms.TextInput({"autocapitalize": "off"}),
        help_text=_("Letters, digits and _.:-, like weekly-report."),
    )
    catch_up = forms.ChoiceField(
        label=_("After downtime"),
        required=False,
        choices=[
            ("once", _("Run once for all missed times")),
            ("skip", _("Skip the missed times")),
            ("all", _("Run for each missed time")),
        ],
    )
    overlap = forms.BooleanField(
        label=_("Start a run even if the last one is unfinished"), required=False
    )
    field_order = ("name", "job", "arguments", "when", "timezone", "catch_up", "overlap")

    def __init__(self, *args: Any, viewer: Viewer, row: Schedule | None = None) -> None:
        self.row = row
        if row is None:
            super().__init__(*args, viewer=viewer)
            return
        initial = {"when": write_when(row), "timezone": row.timezone}
        initial |= {"catch_up": row.catch_up, "overlap": row.overlap}
        job = (row.job_name, stored.named_arguments(row))
        super().__init__(*args, viewer=viewer, stored=job, initial=initial)
        del self.fields["name"]

    def clean_name(self) -> str:
        name = stored.clean_name("-".join(self.cleaned_data["name"].split()))
        if Schedule.objects.stored().filter(name=name).exists():
            raise ValidationError(gettext("Another schedule has this name."))
        return name

    def prepare(self, definition: Definition, args: Any, kwargs: dict[str, Any]) -> Call:
        if (row := self.row) is None:
            return super().prepare(definition, args, kwargs)
        if definition.name == self.stored_job:
            definition = definition.using(queue_name=row.queue_name, priority=row.priority)
        # The runs keep the tenant, language and zone of whoever set the schedule.
        envelope = payload.decode_or_empty(row.payload or "")[2]
        with stored.contexts_of(row):
            return stored.build(definition, args, kwargs, envelope)

    def convert(self, definition: Definition, typed: Any) -> tuple[Any, dict[str, Any]]:
        if self.row is None:
            return super().convert(definition, typed)
        with stored.contexts_of(self.row):
            return super().convert(definition, typed)

    def save(self) -> Schedule:
        data = self.cleaned_data
        return Schedule.objects.set(
            self.row.name if self.row else data["name"],
            self.call,
            catch_up=data["catch_up"],
            overlap=data["overlap"],
            **self.times or {},
        )


def offered_jobs() -> dict[str, Definition]:
    """The project's jobs by name, without event handlers, scheduled commands and our own."""
    return {
        definition.name: definition
        for definition in list(registry.definitions.values())
        if not (definition.may_take_event or definition.path.startswith("django_jobs."))
    }


def describe(definition: Definition) -> str:
    """Like `shop.jobs.report(team, [period])`. Defaults are left out, as one may be a secret."""
    stars: dict[Any, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}
    words = [
        stars.get(each.kind, "") + name if each.default is Parameter.empty else f"[{name}]"
        for name, each in definition.signature.parameters.items()
    ]
    return f"{definition.name}({', '.join(words)})"


def _spread(definition: Definition, named: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Arguments by name, as the positional and keyword arguments of a call."""
    args: list[Any] = []
    kwargs = dict(named)
    for name, parameter in definition.signature.parameters.items():
        if name not in kwargs or parameter.kind in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD):
            break
        value = kwargs.pop(name)
        is_several = parameter.kind is Parameter.VAR_POSITIONAL and isinstance(value, list | tuple)
        args += value if is_several else [value]
    return args, kwargs


def _hint_from(stored: Any) -> Any:
    """Without an annotation, the stored value tells what the typed one stands for."""
    if isinstance(stored, Reference):
        return apps.get_model(stored.label)
    if isinstance(stored, list | tuple) and len(hints := set(map(_hint_from, stored))) == 1:
        return (hint := hints.pop()) and GenericAlias(type(stored), (hint, ...))
    return type(stored) if type(stored) in conversion.TYPED_AS_TEXT else None


def _as_json(value: Any) -> Any:
    """The value as it reads back from JSON, with text in place of whatever JSON lacks."""

    def plain(part: Any) -> Any:
        if isinstance(part, set | frozenset):
            return sorted(part, key=str)
        return part.pk if isinstance(part, Reference) else str(part)

    try:
        return json.loads(json.dumps(value, default=plain, allow_nan=False))
    except TypeError, ValueError:
        return str(value)
