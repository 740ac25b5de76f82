"""The form with which an operator enqueues a job."""

from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db import Error
from django.utils.translation import gettext_lazy as _

from django_jobs.admin.forms import Definition, JobCallForm
from django_jobs.api.calls import Call
from django_jobs.api.options import clean_queue_name
from django_jobs.models import Job

_AS_DECLARED = _("Leave it empty for the job's own.")


class EnqueueForm(JobCallForm):
    queue_name = forms.CharField(label=_("Queue"), required=False, help_text=_AS_DECLARED)
    priority = forms.IntegerField(
        label=_("Priority"), required=False, min_value=-100, max_value=100, help_text=_AS_DECLARED
    )
    run_after = forms.DateTimeField(
        label=_("Run after"),
        required=False,
        help_text=_("Like 2030-01-31 09:00. Leave it empty to run the job now."),
    )

    def clean_queue_name(self) -> str | None:
        name = self.cleaned_data["queue_name"]
        try:
            return clean_queue_name(name, str(_("A queue's name"))) if name else None
        except ValueError as error:
            raise ValidationError(str(error)) from None

    def prepare(self, definition: Definition, args: Any, kwargs: dict[str, Any]) -> Call:
        chosen = {n: self.cleaned_data.get(n) for n in ("queue_name", "priority", "run_after")}
        return definition.using(**chosen).prepare(*args, **kwargs)

    def enqueue(self) -> Job | None:
        """The new job. If a middleware refuses it, the form gets the reason as its error."""
        try:
            return self.call.enqueue()
        except Error:
            raise
        except Exception as error:
            self.add_error(None, _("The job was refused: %s") % (str(error) or repr(error)))
            return None
