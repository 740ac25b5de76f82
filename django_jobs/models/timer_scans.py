"""How far existing records have caught up with the `At` declarations. See events/catching_up.py."""

# NULL is "not yet", where an empty string would be a value.
# ruff: noqa: DJ001

from django.db import models

from django_jobs.models.base import QueueModel
from django_jobs.models.fields import MomentField


class TimerRules(QueueModel):
    """One row: the declarations of the newest code that runs."""

    # Their keys, in order and with spaces between them.
    keys = models.TextField()
    changed_at = MomentField()
    # When the newest process with these declarations started, as a Unix time.
    loaded_at = models.FloatField()
    # When any process last had them.
    confirmed_at = MomentField()

    def __str__(self) -> str:
        return self.keys


class TimerScan(QueueModel):
    """A pass through a model's table that adds a declaration's timers."""

    # Empty for a pass through the job table, which removes the timers of old declarations.
    key = models.CharField(max_length=16)
    # The tenant to read the table as. NULL until the pass has been split by tenant.
    scope = models.TextField(null=True)
    # Where it goes on. NULL before the first page.
    position = models.TextField(null=True)
    due_at = MomentField()

    def __str__(self) -> str:
        return f"{self.key} {self.position}"
