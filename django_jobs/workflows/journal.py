"""The steps of one running job: read at once, and written one statement each.

A job that has never run has no steps, so its first run reads nothing. Every write names the job's
claim, so a run that was given up cannot change what its successor sees.
"""

from collections import deque
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from django_jobs.api import conf
from django_jobs.db import clock
from django_jobs.db.connection import current
from django_jobs.exceptions import Fail, MissingRecordError, PayloadError, Stopped
from django_jobs.models import Step
from django_jobs.serialization import codec
from django_jobs.store import steps
from django_jobs.store.claims import ClaimedJob
from django_jobs.store.steps import Saved
from django_jobs.utils.text import printable

MAX_STEPS = 100_000


class Journal:
    def __init__(self, claimed: ClaimedJob, claim: int) -> None:
        self.job_id, self.claim = claimed.id, claim
        self._has_run = bool(claimed.attempt > 1 or claimed.uncharged_starts or claimed.was_started)
        # Steps that were saved in the job's own transaction, which may since have rolled back.
        self._doubtful: set[str] = set()
        # The answers that this run has handled, since an error's text may quote their secrets.
        self._short: list[tuple[str, str]] = []
        self._long: deque[tuple[str, str]] = deque(maxlen=10)
        self._discarded: deque[tuple[str, str]] = deque(maxlen=100)

    @cached_property
    def saved(self) -> dict[str, Saved]:
        return steps.read(self.job_id) if self._has_run else {}

    def find(self, key: str) -> Saved | None:
        """The step with this key. If there is none, there is room for it."""
        step = self.saved.get(key)
        if key in self._doubtful or (step and step.result_json is None):
            return steps.read_one(self.job_id, key)
        if step is None and len(self.saved) >= MAX_STEPS:
            raise Fail(
                f"A job can save at most {MAX_STEPS:,} steps and waits. For a long loop use "
                "each(), which saves one position, or let the job enqueue a successor."
            )
        return step

    def add(self, key: str, kind: str, name: str, state: str, **columns: Any) -> Saved:
        """Save a new wait or loop. Raises Stopped if the job is no longer ours."""
        row = self._row(key, kind, name, state, clock.now()) | columns
        # Whoever cancels the job locks it, and must then see all of its children.
        if not steps.insert(self.job_id, self.claim, row, lock="batch_id" in columns):
            lose()
        return self.keep(key, row)

    def add_unless_signalled(self, key: str, name: str, **columns: Any) -> Saved | None:
        """Begin a wait. Returns None if its signal is there, or the job is no longer ours."""
        row = self._row(key, Step.Kind.SIGNAL, name, Step.State.WAITING, clock.now()) | columns
        is_added = steps.insert(self.job_id, self.claim, row, unless_signalled=True)
        return self.keep(key, row) if is_added else None

    def add_result(self, key: str, name: str, result: Any, started_at: datetime) -> None:
        """Save what `step()` returned, even from a run that was given up: the work is done."""
        row = self._row(key, Step.Kind.STEP, name, Step.State.DONE, started_at)
        row["result_json"] = self.dump(name, result)
        if not steps.insert(self.job_id, self.claim, row):
            steps.insert(self.job_id, None, row)
            if not steps.is_claimed(self.job_id, self.claim):
                lose()
        self.keep(key, row)
        if current().in_atomic_block:
            self._doubtful.add(key)

    def change(self, key: str, state: str, **columns: Any) -> Saved:
        columns["state"] = state
        if state in (Step.State.DONE, Step.State.FAILED):
            columns["finished_at"] = clock.now()
        if not steps.update(self.job_id, self.claim, key, columns):
            lose()
        return self.keep(key, self.saved[key]._asdict() | columns)

    def discard(self, names: dict[str, str]) -> None:
        """Delete steps that no run will ask for again. `names` has each one's name by its key."""
        steps.delete(self.job_id, names)
        for key in names:
            self.saved.pop(key, None)
        gone = set(names.values())
        self._discarded.extend(note for note in self._short if note[0] in gone)
        self._short = [note for note in self._short if note[0] not in gone]

    def keep(self, key: str, row: dict[str, Any]) -> Saved:
        """Remember a step that has been written."""
        step = Saved(row["state"], row["result_json"], row.get("due_at"), row.get("batch_id"))
        is_long = len(step.result_json or "") > steps.SHORT
        self.saved[key] = step._replace(result_json=None) if is_long else step
        return step

    def dump(self, name: str, result: Any) -> str:
        try:
            text = codec.dumps(result, conf.get().max_payload)
        except PayloadError as error:
            # Another attempt would repeat the very work that the step is there to protect.
            raise Fail(f"The result of the step {name!r} cannot be saved: {error}.") from None
        self.note(name, text)
        return text

    def load(self, name: str, text: str | None) -> Any:
        self.note(name, text or "null")
        try:
            return codec.loads(text or "null")
        except (MissingRecordError, PayloadError) as error:
            raise Fail(f"The saved answer of {name!r} cannot be loaded. {error}") from error

    def note(self, name: str, text: str) -> None:
        (self._short if len(text) <= steps.SHORT else self._long).append((name, text))

    def take_notes(self) -> list[tuple[str, str]]:
        """The name and text of each answer handled since the last call, for the job's redactor."""
        notes = [*self._short, *self._long, *self._discarded]
        self._discarded.clear()
        self._short.clear()
        self._long.clear()
        return notes

    def _row(self, key: str, kind: str, name: str, state: str, since: datetime) -> dict[str, Any]:
        has_ended = state in (Step.State.DONE, Step.State.FAILED)
        return {
            "name": printable(name, 255),
            "name_hash": key,
            "kind": kind,
            "state": state,
            "result_json": "null",
            "started_at": since,
            "finished_at": clock.now() if has_ended else None,
        }


def lose() -> NoReturn:
    raise Stopped("The job is no longer this worker's.")
