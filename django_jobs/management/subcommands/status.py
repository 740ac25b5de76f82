"""`jobs status`, `list`, `failed` and `show`."""

import json
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from textwrap import indent
from typing import Any

from django.core.management import CommandError
from django.utils import timezone

from django_jobs import monitoring
from django_jobs.api.redaction import JobRedactor
from django_jobs.engine.liveness import name_of
from django_jobs.exceptions import PayloadError
from django_jobs.management import arguments
from django_jobs.management.subcommands import filters
from django_jobs.management.subcommands.output import Options, Output, add, plain
from django_jobs.models import Job, State, Step
from django_jobs.models.fields import to_utc
from django_jobs.models.job_queryset import JobQuerySet
from django_jobs.monitoring import counting, waits
from django_jobs.monitoring.limits import LimitStatus, limits
from django_jobs.store.outcomes import UNSTORABLE
from django_jobs.utils.durations import spell
from django_jobs.utils.text import one_line
from django_jobs.workflows.timeline import has_answer

LIMITS_SHOWN = 10

_SUMMARY = ("id", "name", "queue_name", "state", "attempts", "last_error", "cause")
_TIMES = ("enqueued_at", "run_after", "started_at", "finished_at")
_LINKS = ("priority", "batch_id", "chain_id", "merged_into_id")
_LIST = ["queue_name", "state", "enqueued_at", "last_error"]
_FAILED = ["attempts", "finished_at", "last_error"]
_ATTEMPT = ("number", "worker_name", "started_at", "finished_at", "error", "traceback")


def register(subparsers: Any) -> None:
    add(subparsers, "status", status, "Show problems, counts, queues and workers.", reports=True)
    listing = add(subparsers, "list", list_jobs, "List jobs, newest first.", reports=True)
    filters.add_filters(listing, state=True)
    failing = add(subparsers, "failed", failed, "Show failed jobs and their causes.", reports=True)
    for parser in (listing, failing):
        parser.add_argument("--limit", type=arguments.count, default=25, help="Default: 25.")
    showing = add(subparsers, "show", show, "Show one job with its attempts.", reports=True)
    showing.add_argument("id", type=filters.job_id)


def status(out: Output, options: Options) -> None:
    workers, tally = monitoring.workers(), counting.exact_counts(State.values)
    queues = [
        replace(
            queue,
            depth=monitoring.Count(tally["queued"][queue.name]),
            blocked=monitoring.Count(tally["blocked"][queue.name]),
            scheduled=monitoring.Count(tally["scheduled"][queue.name]),
        )
        for queue in monitoring.queues(workers)
    ]
    counts = {state: by_queue.total() for state, by_queue in tally.items()}
    problems = monitoring.problems(workers, queues)
    busiest = limits(LIMITS_SHOWN)
    report = {"problems": problems, "counts": counts, "queues": queues, "workers": workers}
    out.report(report | {"limits": busiest})

    for text in [one_line(f"! {p.message} {p.hint}") for p in problems] or ["No problems."]:
        out.line(text)
    out.line()
    out.table([state.capitalize() for state in counts], [list(counts.values())])
    out.line()
    waits = {q.name: spell(q.longest_wait) for q in queues if q.due or q.retrying}
    out.table(
        ["Queue", "Queued", "Blocked", "Retrying", "Running", "Longest wait", "Paused", "Served"],
        (
            [
                q.name,
                q.depth,
                q.blocked,
                q.retrying,
                q.running,
                waits.get(q.name),
                q.paused,
                q.served,
            ]
            for q in queues
        ),
    )
    out.line()
    if busiest:
        out.table(["Limit", "Waiting", "Running", "State"], map(_limit_row, busiest))
        out.line()
    out.table(
        ["Worker", "State", "Queues", "Slots", "Running", "Last heard from"],
        (
            [w.name, w.state, ", ".join(w.queue_names) or "all", w.slots, w.running, w.heartbeat_at]
            for w in workers
        ),
        empty="No workers.",
    )


def _limit_row(limit: LimitStatus) -> list[object]:
    states = [f"tripped, next probe {_local(limit.probe_at)}"] if limit.probe_at else []
    states += [f"on hold until {_local(limit.held_until)}"] if limit.held_until else []
    waiting = monitoring.Count.of(limit.waiting, exact=limit.is_exact)
    return [limit.name, waiting, limit.running, "; ".join(states) or "open"]


def list_jobs(out: Output, options: Options) -> None:
    out.report(_print_jobs(out, filters.filtered(options), options["limit"], _LIST))


def failed(out: Output, options: Options) -> None:
    groups = monitoring.failures(options["limit"], patience=5)
    latest = Job.objects.only("name", "payload").in_bulk([group.last_id for group in groups])
    groups = [
        replace(group, last_error=latest[group.last_id].redactor.text(group.last_error))
        for group in groups
        if group.last_id in latest
    ]
    out.table(
        ["Failed", "Job", "Cause", "First", "Last"],
        (row for group in groups for row in _group_rows(group)),
        empty="No failed jobs.",
    )
    jobs = []
    if groups:
        out.line()
        jobs = _print_jobs(out, Job.objects.filter(state="failed"), options["limit"], _FAILED)
    out.report({"groups": [plain(g) | {"exact": g.count.exact} for g in groups], "jobs": jobs})


def _group_rows(group: monitoring.FailureGroup) -> list[list[object]]:
    """The group's number goes under its name, since a column would not fit in a terminal."""
    # Both the cause and the message begin with the exception's class.
    message = group.last_error.removeprefix(f"{group.cause.partition(' in ')[0]}: ")
    error = f"{group.cause}: {message}"
    return [
        [group.count, group.name, error, group.first_at, group.last_at],
        [None, f"--group={group.failure_hash}", None, None, None],
    ]


def show(out: Output, options: Options) -> None:
    job = Job.objects.filter(pk=options["id"]).first()
    if job is None:
        raise CommandError(f"There is no job {options['id']}. It may have been pruned.")
    record, redactor = monitoring.record_of(job), job.redactor
    redactor.learn_steps(job.steps.values_list("name", "result_json").iterator(100))
    facts = _read(job, redactor, *_SUMMARY, *_TIMES, *_LINKS) | {
        "waits_for": _waits_for(job),
        "worker": name_of(job.worker_id),
        "record": record and str(record),
        "arguments": redactor.arguments or {},
        "contexts": redactor.value(redactor.envelope.get("context", {})),
        "meta": redactor.value(redactor.envelope.get("meta", {})),
        "progress": job.progress and job.progress._asdict(),
        "result": _stored(redactor, job.result_json),
        "steps": [
            _step(redactor, step) for step in job.steps.exclude(kind=Step.Kind.DELETED_CHILD)
        ],
        "signals_not_taken": list(job.signals.values_list("name", flat=True)),
    }
    history = [_read(attempt, redactor, *_ATTEMPT) for attempt in job.history.all()]
    out.report(facts | {"history": history})

    shown = ((name, value) for name, value in facts.items() if value not in (None, "", [], {}))
    out.table(["", ""], ([_label(name), _text(value)] for name, value in shown))
    for attempt in history:
        took = spell(max((attempt["finished_at"] - attempt["started_at"]).total_seconds(), 0))
        out.line(f"\nAttempt {attempt['number']} failed after {took} on {attempt['worker_name']}:")
        out.line(indent(attempt["traceback"].rstrip() or attempt["error"], "    "))


def _waits_for(job: Job) -> str | None:
    if (wait := waits.Reasons([job]).of(job)) is None:
        return None
    text = wait.text[:1].lower() + wait.text[1:]
    text += f" #{wait.job_id}" if wait.job_id else ""
    return f"{text}, until {_local(wait.until)}" if wait.until else text


def _local(moment: datetime) -> str:
    return f"{timezone.localtime(to_utc(moment)):%Y-%m-%d %H:%M:%S}"


def _print_jobs(out: Output, jobs: JobQuerySet, limit: int, columns: list[str]) -> list[Options]:
    newest = jobs.only("payload", *_SUMMARY, *_TIMES).order_by("-pk")[: min(limit, 2**31) + 1]
    found = [_read(job, job.redactor, *_SUMMARY, *_TIMES) for job in newest.iterator(100)]
    out.table(
        ["Id", "Job", *map(_label, columns)],
        ([str(job["id"]), job["name"], *map(job.get, columns)] for job in found[:limit]),
        empty="No jobs match.",
    )
    if found[limit:]:
        out.line(f"These are the newest {limit:,}. Pass --limit for more.")
    return found[:limit]


def _read(row: object, redactor: JobRedactor, *names: str) -> dict[str, Any]:
    values = {name: getattr(row, name) for name in names}
    for name in values.keys() & {"last_error", "error", "traceback"}:
        values[name] = redactor.text(values[name])
    return {name: to_utc(v) if isinstance(v, datetime) else v for name, v in values.items()}


def _step(redactor: JobRedactor, step: Step) -> dict[str, Any]:
    result = _stored(redactor, step.result_json, step.name) if has_answer(step) else None
    facts = {"name": step.name, "result": result}
    if step.kind != Step.Kind.STEP:
        facts |= {"kind": step.kind, "state": step.state}
    return facts


def _stored(redactor: JobRedactor, text: str | None, step: str | None = None) -> Any:
    if text and text.startswith(UNSTORABLE):
        return f"Not stored: {redactor.text(text.removeprefix(UNSTORABLE))}"
    with suppress(PayloadError):
        return redactor.result(text or "null", step)


def _label(name: str) -> str:
    if name == "waits_for":
        # Its text is a whole phrase, such as "waits for a free worker".
        return "Now"
    return name.removesuffix("_id").removesuffix("_name").replace("_", " ").capitalize()


def _text(value: object) -> object:
    is_ready = isinstance(value, str | datetime)
    return value if is_ready else json.dumps(plain(value), ensure_ascii=False)
