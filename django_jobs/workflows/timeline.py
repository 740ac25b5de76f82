"""A workflow as people see it: its steps in order, and what it waits for."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from django.db.models import Case, F, TextField, Value, When
from django.db.models.functions import Length
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_jobs.db.connection import chunks
from django_jobs.models import Batch, Job, Step
from django_jobs.serialization import codec
from django_jobs.utils.text import one_line

# Of a longer workflow, the first few steps are shown, and the latest.
FIRST, LATEST = 10, 90
# The longest result that is read for showing, in characters.
LONGEST = 100_000


class Entry(NamedTuple):
    step: Step
    # None if it has no answer to show, and empty if the answer is too long.
    result_json: str | None
    children: Batch | None
    # For a loop, how many of how many rows are done.
    progress: tuple[int, int] | None
    # How many steps are left out just before this one.
    skipped: int


def entries(job_id: int) -> list[Entry]:
    steps = Step.objects.filter(job=job_id).exclude(kind=Step.Kind.DELETED_CHILD).order_by()
    ids = sorted(steps.values_list("id", flat=True))
    skipped = max(len(ids) - FIRST - LATEST, 0)
    short = Case(
        When(size__lte=LONGEST, then=F("result_json")), default=Value(""), output_field=TextField()
    )
    found = list(
        Step.objects.filter(pk__in=ids[:FIRST] + ids[FIRST + skipped :])
        .alias(size=Length("result_json"))
        .annotate(text=short)
        .defer("result_json")
    )
    batches = _batches_of(found)
    return [
        Entry(
            step,
            step.text if has_answer(step) else None,
            batches.get(step.batch_id),
            _progress(step.text) if step.kind == Step.Kind.EACH else None,
            skipped if place == FIRST else 0,
        )
        for place, step in enumerate(found)
    ]


def waiting_for(ids: Collection[int]) -> dict[int, str]:
    """For each of these jobs that waits, a phrase such as 'waits for the signal “paid”'."""
    phrases: dict[int, list[str]] = defaultdict(list)
    for chunk in chunks(ids):
        waiting = Step.objects.filter(job__in=chunk, state=Step.State.WAITING)
        steps = list(waiting.defer("result_json"))
        batches = _batches_of(steps)
        for step in steps:
            phrases[step.job_id].append(describe(step, batches.get(step.batch_id)))
    return {job_id: ", ".join(found[:3]) for job_id, found in phrases.items()}


def describe(step: Step, children: Batch | None) -> str:
    name = one_line(step.name, 60)
    if step.kind == Step.Kind.SLEEP:
        return _("sleeps in “%s”") % name
    if step.kind == Step.Kind.SIGNAL:
        return _("waits for the signal “%s”") % name
    count = children.pending if children else 0
    return ngettext(
        "waits for %(count)s child in “%(name)s”",
        "waits for %(count)s children in “%(name)s”",
        count,
    ) % {"count": f"{count:,}", "name": name}


def some_children(batch: Batch, most: int) -> list[int]:
    """The ids of a few children, in order. Of many, those that need attention are chosen."""
    ids = Job.objects.filter(batch=batch).values_list("id", flat=True)
    if batch.total <= most:
        return sorted(ids)
    chosen = list(ids.filter(state="failed")[:most]) if batch.failed else []
    chosen += ids.filter(finished_at=None)[:most] if batch.pending else ()
    return sorted(chosen[:most] or ids.order_by("batch_id", "id")[:most])


def _batches_of(steps: Sequence[Step]) -> dict[int | None, Batch]:
    ids = {step.batch_id for step in steps if step.batch_id}
    return {batch.pk: batch for batch in Batch.objects.filter(pk__in=ids)}


def has_answer(step: Step) -> bool:
    return step.state == Step.State.DONE and step.kind in (Step.Kind.STEP, Step.Kind.SIGNAL)


def _progress(text: str) -> tuple[int, int] | None:
    try:
        position = codec.loads(text, codec.unloaded)
        return int(position["done"]), int(max(position["total"], position["done"]))
    except ValueError, TypeError, LookupError:
        return None
