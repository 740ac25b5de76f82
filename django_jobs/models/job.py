"""The job table. The row is the job."""

# NULL, unlike an empty string, keeps a row out of the sparse indexes.
# ruff: noqa: DJ001

from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from asgiref.sync import sync_to_async
from django.db import models
from django.utils.translation import gettext_lazy as _

from django_jobs.api import scopes
from django_jobs.api.redaction import JobRedactor
from django_jobs.exceptions import PayloadError
from django_jobs.models.base import QueueModel
from django_jobs.models.fields import (
    FailureIndex,
    LooseForeignKey,
    MomentField,
    SparseIndex,
    StateIndex,
)
from django_jobs.models.job_queryset import JobQuerySet, controls
from django_jobs.models.states import WAITS, State
from django_jobs.serialization import codec
from django_jobs.serialization.payload import decode_or_empty


class Progress(NamedTuple):
    done: int
    total: int


JobManager = models.Manager.from_queryset(JobQuerySet)

CLAIM_ORDER = ("queue_name", "priority_rank", "group_hash", "id")

# The store keeps these links right. A constraint would cost a lookup and a lock on every write.
LOOSE: dict[str, Any] = {"on_delete": models.DO_NOTHING, "db_constraint": False, "db_index": False}


class Job(QueueModel):
    name = models.CharField(_("name"), max_length=255)
    queue_name = models.CharField(_("queue"), max_length=64, default="default")
    state = models.CharField(_("state"), max_length=9, choices=State, default="queued")
    # Minus the priority. MySQL locks every candidate unless one ascending index gives the order.
    priority_rank = models.SmallIntegerField(default=0, db_default=0)
    payload = models.TextField(default="[[],{}]")
    # Stands for the record that the job is about, or for a Celery task's id.
    record_hash = models.CharField(max_length=32, null=True)
    # Which tenant's job it is, and 0 for nobody's. It is NULL in a project without tenants.
    scope_hash = models.BigIntegerField(null=True)
    event_action = models.CharField(max_length=6, default="", db_default="")

    enqueued_at = MomentField(_("enqueued at"))
    run_after = MomentField(_("run after"))
    # When a worker must next look at this scheduled or blocked job.
    wake_at = MomentField(null=True)
    started_at = MomentField(_("started at"), null=True)
    finished_at = MomentField(_("finished at"), null=True)

    attempts = models.IntegerField(_("attempts"), default=0, db_default=0)
    # Starts that used no attempt: those that snoozed, and those that were stopped blamelessly.
    snoozes = models.SmallIntegerField(default=0, db_default=0)
    refunds = models.SmallIntegerField(default=0, db_default=0)
    # A retry by hand or a workflow's wait gives the job a fresh set of attempts. These two keep how
    # many it had used before, and that it has run at all.
    earlier_attempts = models.IntegerField(default=0, db_default=0)
    was_started = models.BooleanField(default=False, db_default=False)
    # Set only while the job runs. An outcome counts only if it comes with this number.
    claim = models.BigIntegerField(null=True)
    worker = LooseForeignKey("Worker", null=True, related_name="jobs", **LOOSE)
    stop_request = models.SmallIntegerField(default=0, db_default=0)
    # A process has crashed while running it, so it gets a process to itself.
    solo = models.BooleanField(default=False, db_default=False)
    # How many times in a row its process or worker has died while holding it.
    crashes = models.SmallIntegerField(default=0, db_default=0)

    progress_done = models.BigIntegerField(null=True)
    progress_total = models.BigIntegerField(null=True)
    result_json = models.TextField(null=True)
    last_error = models.CharField(_("last error"), max_length=1000, default="", db_default="")
    # What failures are grouped by.
    cause = models.CharField(_("cause"), max_length=255, default="", db_default="")
    reason = models.SmallIntegerField(default=0, db_default=0)
    # Failed jobs with the same name, cause and pattern of message share this number.
    failure_hash = models.BigIntegerField(null=True)

    key_hash = models.CharField(max_length=32, null=True)
    limit_hash = models.CharField(max_length=32, null=True)
    # Groups take turns within a queue and a priority. The jobs that have none share 0.
    group_hash = models.BigIntegerField(default=0, db_default=0)
    stage = models.SmallIntegerField(default=0, db_default=0)
    merged_into = LooseForeignKey("self", null=True, related_name="+", **LOOSE)

    batch = models.ForeignKey("Batch", null=True, related_name="jobs", **LOOSE)
    chain_id = models.BigIntegerField(null=True)
    chain_index = models.IntegerField(default=0, db_default=0)
    chain_length = models.IntegerField(default=1, db_default=1)
    # False for a link that its chain has not reached, and for a batch's callback.
    is_current = models.BooleanField(default=True, db_default=True)

    objects: ClassVar[JobManager[Job]] = JobManager()

    class Meta(QueueModel.Meta):
        verbose_name = _("job")
        verbose_name_plural = _("jobs")
        default_permissions = ("view", "delete")
        permissions = (
            ("retry_job", "Can retry job"),
            ("cancel_job", "Can cancel job"),
            ("enqueue_job", "Can enqueue job"),
            ("reset_breaker", "Can reset breaker"),
            ("signal_job", "Can signal job and skip its sleep"),
        )
        indexes = (
            # Claiming, finding running jobs, and counting by state and queue.
            StateIndex(fields=["state", *CLAIM_ORDER], name="djobs_claim"),
            # Promoting scheduled and blocked jobs.
            SparseIndex(fields=["wake_at", "id"], name="djobs_wake"),
            # Pruning and statistics.
            SparseIndex(fields=["finished_at"], name="djobs_finished"),
            # The groups of failed jobs.
            FailureIndex(fields=["failure_hash", "finished_at", "id"], name="djobs_failure"),
            # about().
            SparseIndex(fields=["record_hash"], name="djobs_record"),
            # Admission: who holds a key or a limit, and who is next.
            SparseIndex(fields=["key_hash", "stage", "id"], name="djobs_key"),
            SparseIndex(fields=["limit_hash", "stage", *CLAIM_ORDER], name="djobs_limited"),
            # A batch's members, and a chain's next link.
            SparseIndex(fields=["batch", "id"], name="djobs_batch"),
            SparseIndex(fields=["chain_id", "chain_index"], name="djobs_chain"),
        )

    def __str__(self) -> str:
        return f"{self.name} #{self.pk}"

    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        return Job.objects.filter(pk=self.pk).delete()

    def retry(self) -> bool:
        return self._reload(Job.objects.filter(pk=self.pk).retry())

    def cancel(self) -> bool:
        return self._reload(Job.objects.filter(pk=self.pk).cancel())

    def signal(self, name: str, data: Any = None) -> bool:
        """Send the job a signal for its `wait_for`. Returns False if the job has ended."""
        return bool(controls().signal(self, name, data))

    async def asignal(self, name: str, data: Any = None) -> bool:
        return await sync_to_async(self.signal)(name, data)

    def get_result(self, timeout: float | timedelta | None = None) -> Any:
        """Wait for the job to end. Returns its result, or raises JobFailed or TimeoutError."""
        return controls().get_result(self, timeout)

    async def aget_result(self, timeout: float | timedelta | None = None) -> Any:
        return await controls().aget_result(self, timeout)

    delete.alters_data = retry.alters_data = cancel.alters_data = True  # type: ignore[attr-defined]
    signal.alters_data = asignal.alters_data = True  # type: ignore[attr-defined]
    get_result.do_not_call_in_templates = True  # type: ignore[attr-defined]

    @property
    def is_waiting(self) -> bool:
        """Whether it is a workflow that sleeps, or waits for a signal or for its children."""
        return self.state == "scheduled" and self.reason in WAITS

    @property
    def priority(self) -> int:
        return -self.priority_rank

    @property
    def args(self) -> list[Any]:
        return scopes.load_arguments(self.payload)[0]

    @property
    def kwargs(self) -> dict[str, Any]:
        return scopes.load_arguments(self.payload)[1]

    @property
    def meta(self) -> dict[str, Any]:
        """What middleware and `using(meta=...)` stored with the job."""
        stored = codec.dumps(decode_or_empty(self.payload)[2].get("meta", {}))
        return dict(scopes.load(stored, self.payload))

    @property
    def result(self) -> Any:
        with suppress(PayloadError):
            return scopes.load(self.result_json or "null", self.payload)

    @property
    def progress(self) -> Progress | None:
        if self.progress_done is None or self.progress_total is None:
            return None
        return Progress(self.progress_done, self.progress_total)

    @property
    def scope(self) -> dict[str, Any]:
        """The job's tenant: what its scoped contexts captured, by the names of their classes."""
        return scopes.of_payload(self.payload)

    @cached_property
    def redactor(self) -> JobRedactor:
        return JobRedactor(self.name, self.payload)

    @property
    def shown_arguments(self) -> dict[str, Any]:
        """The arguments by name, with secrets masked and records left as references."""
        return self.redactor.arguments or {}

    def _reload(self, changed: int) -> bool:
        with suppress(Job.DoesNotExist):
            self.refresh_from_db()
        return bool(changed)
