"""Workers, and the queues they serve."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_jobs.models.base import QueueModel
from django_jobs.models.fields import MomentField

# Stands for the worker's name where a job ran in its caller: under the sync driver or in a test.
INLINE = "inline"


class WorkerState(models.TextChoices):
    """What a worker says of itself with each heartbeat."""

    # None of its processes has loaded the project yet.
    STARTING = "starting", _("starting")
    # It can run jobs, and its claiming, admission and recording make progress.
    WORKING = "working", _("working")
    # It finishes the jobs that it has and takes no more.
    DRAINING = "draining", _("draining")
    # It should be working and is not.
    STUCK = "stuck", _("stuck")


class Worker(QueueModel):
    name = models.CharField(_("name"), max_length=255)
    # Separated by commas, and empty for all queues.
    queue_names = models.TextField(_("queues"), default="")
    processes = models.IntegerField(_("processes"), default=1)
    threads = models.IntegerField(_("threads"), default=1)
    started_at = MomentField(_("started at"))
    heartbeat_at = MomentField(_("last heard from"))
    # When its jobs were taken from it because it had fallen silent.
    lost_at = MomentField(null=True)
    restart_requested = models.BooleanField(default=False)
    state = models.CharField(
        _("state"), max_length=8, choices=WorkerState, default="working", db_default="working"
    )
    # Why it is draining or stuck, as a sentence.
    state_reason = models.CharField(_("reason"), max_length=500, default="", db_default="")
    state_since = MomentField(null=True)

    class Meta(QueueModel.Meta):
        verbose_name = _("worker")
        verbose_name_plural = _("workers")

    def __str__(self) -> str:
        return self.name

    def serves(self, queue_name: str) -> bool:
        return not self.queue_names or queue_name in self.queue_names.split(",")


class PausedQueue(QueueModel):
    name = models.CharField(_("name"), max_length=64, primary_key=True)

    class Meta(QueueModel.Meta):
        verbose_name = _("queue")
        verbose_name_plural = _("queues")
        permissions = (("pause_queue", "Can pause and resume queue"),)

    def __str__(self) -> str:
        return self.name
