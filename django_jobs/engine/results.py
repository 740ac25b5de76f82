"""`get_result()`: waiting for a job's end from outside, by polling its row."""

import asyncio
import time
from datetime import timedelta
from typing import Any

from asgiref.sync import sync_to_async
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobs.api import current_job, scopes
from django_jobs.db.connection import JOBS, current
from django_jobs.exceptions import JobFailed
from django_jobs.models import Job
from django_jobs.models.states import ENDED
from django_jobs.serialization import codec
from django_jobs.store.steps import SIGNALS
from django_jobs.utils.durations import seconds, spell
from django_jobs.workflows import results

# Seconds between two polls: a tenth of the time waited so far, within these bounds.
FIRST_PAUSE, PAUSE = 0.002, 0.015
# Nobody notices a few more milliseconds after this many seconds.
PATIENT_AFTER, PATIENT_PAUSE = 30, 0.25

_IN_A_JOB = (
    "get_result() cannot be used inside a job, where it would hold a worker that the other job may "
    "need. Use current_job().call() or gather(), which wait without one."
)
_UNCOMMITTED = (
    "get_result() would wait for ever: no worker can get to {job} until this transaction commits. "
    "Call it after the atomic() block. With ATOMIC_REQUESTS, put @transaction.non_atomic_requests "
    "on the view. In a TestCase, call run_jobs() first."
)


def get_result(job: Job, timeout: float | timedelta | None) -> Any:
    watch = _Watch(job, timeout)
    try:
        while not watch.has_ended():
            time.sleep(watch.pause())
    finally:
        watch.close()
    return watch.result()


async def aget_result(job: Job, timeout: float | timedelta | None) -> Any:
    watch = _Watch(job, timeout)
    try:
        while not await sync_to_async(watch.has_ended)():
            await asyncio.sleep(watch.pause())
    finally:
        await sync_to_async(watch.close)()
    return await sync_to_async(watch.result)()


class _Watch:
    def __init__(self, job: Job, timeout: float | timedelta | None) -> None:
        if current_job.running.get():
            raise RuntimeError(_IN_A_JOB)
        self.job, self.job_id = job, job.pk
        self.timeout = None if timeout is None else seconds(timeout, "timeout")
        self.began = time.monotonic()
        self.state, self.result_json = "", None
        # Inside a transaction, a second connection sees what is committed and nothing else.
        self.outside: BaseDatabaseWrapper | None = None

    def has_ended(self) -> bool:
        while found := self._fetch(f"SELECT state, result_json, merged_into_id FROM {JOBS}", "id"):
            self.state, self.result_json, merged_into = found[0]
            if self.state != "cancelled" or not merged_into:
                break
            self.job_id = merged_into
        else:
            raise Job.DoesNotExist(f"Job #{self.job_id} has been deleted, and its result with it.")
        if self.state not in ENDED and not self.outside and not current().get_autocommit():
            self._step_outside()
        return self.state in ENDED

    def pause(self) -> float:
        """How long to wait before the next poll. Raises TimeoutError if the time is up."""
        waited = time.monotonic() - self.began
        pause = min(max(waited / 10, FIRST_PAUSE), PAUSE)
        pause = pause if waited < PATIENT_AFTER else PATIENT_PAUSE
        if self.timeout is None:
            return pause
        if waited >= self.timeout:
            raise TimeoutError(f"{self.job} is still {self.state} after {spell(self.timeout)}.")
        return min(pause, self.timeout - waited)

    def result(self) -> Any:
        if self.state == "done":
            text = results.require(self.job_id, self.result_json)
            return scopes.load(text, self.job.payload, codec.Reference.load)
        raise JobFailed(Job.objects.get(pk=self.job_id))

    def close(self) -> None:
        if self.outside:
            self.outside.close()

    def _step_outside(self) -> None:
        """Poll on a second connection from now on, since the caller is inside a transaction.

        Raises if the job, or a signal for it, exists only in that transaction.
        """
        db, sent = current(), f"SELECT id FROM {SIGNALS}"
        # On SQLite a transaction keeps every worker out, or at best never sees what they do.
        if db.vendor != "sqlite":
            before = set(self._fetch(sent, "job_id"))
            self.outside = connections.create_connection(db.alias)
            committed = set(self._fetch(sent, "job_id"))
            # One that the job took in between is missing from both.
            is_unsent = (before - committed).intersection(self._fetch(sent, "job_id", db))
            if self._fetch(f"SELECT 1 FROM {JOBS}", "id") and not is_unsent:
                return
        raise RuntimeError(_UNCOMMITTED.format(job=self.job))

    def _fetch(self, select: str, column: str, db: BaseDatabaseWrapper | None = None) -> list[Any]:
        with (db or self.outside or current()).cursor() as cursor:
            cursor.execute(f"{select} WHERE {column} = %s", [self.job_id])
            return list(cursor.fetchall())
