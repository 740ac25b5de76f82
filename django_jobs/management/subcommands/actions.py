"""`jobs enqueue`, `retry`, `cancel` and `flush`."""

import json
import sys
from argparse import ArgumentTypeError
from collections.abc import Callable, Set
from typing import Any

from django.core.management import CommandError
from django.db.models import Count

from django_jobs.api import registry
from django_jobs.db import clock
from django_jobs.db.connection import chunks
from django_jobs.engine import controls
from django_jobs.exceptions import PayloadError, UnknownJobError
from django_jobs.internals.querysets import has_filters
from django_jobs.management import arguments
from django_jobs.management.subcommands import filters
from django_jobs.management.subcommands.output import Options, Output, add, plural
from django_jobs.models.job_queryset import JobQuerySet
from django_jobs.models.states import ENDED, RETRIABLE, UNFINISHED
from django_jobs.store import rows
from django_jobs.utils.durations import LONGEST

type Action = Callable[[JobQuerySet], int]


def register(subparsers: Any) -> None:
    option = add(subparsers, "enqueue", enqueue, "Enqueue a job.", reports=True).add_argument
    option("job", metavar="NAME")
    option(
        "values",
        metavar="JSON",
        nargs="?",
        default="[]",
        help="A list of arguments, an object of named ones, or - to read them from standard input.",
    )
    option("--queue", type=arguments.queue_name)
    option("--priority", type=int, help="From -100 to 100. Higher runs first.")
    option("--delay", type=arguments.duration, help="Run it after this long, like 90s or 2h.")

    retrying = add(subparsers, "retry", retry, "Retry failed or cancelled jobs.", reports=True)
    cancelling = add(subparsers, "cancel", cancel, "Cancel waiting or running jobs.", reports=True)
    flushing = add(subparsers, "flush", flush, "Delete jobs that have ended.", reports=True)
    for parser, everything in ((retrying, "failed"), (cancelling, "unfinished")):
        about = f'Ids, or "all" for every {everything} job that the filters match.'
        parser.add_argument("ids", metavar="ID", nargs="+", type=filters.job_ids, help=about)
        filters.add_filters(parser)
    filters.add_filters(flushing, state=True)
    flushing.add_argument("--older-than", type=_age, help="Ended this long ago, like 30d.")
    for parser in (cancelling, flushing):
        flags = ("--noinput", "--no-input", "--yes", "-y")
        parser.add_argument(*flags, dest="interactive", action="store_false", help="Do not ask.")


def enqueue(out: Output, options: Options) -> None:
    try:
        values = json.loads(
            sys.stdin.buffer.read() if options["values"] == "-" else options["values"]
        )
    except (ValueError, RecursionError) as error:
        example = """Write them like '[5, "text"]' or '{"order_id": 5}'."""
        raise CommandError(f"The arguments are not JSON: {error}. {example}") from None
    try:
        definition = registry.get(options["job"]).using(
            queue_name=options["queue"], priority=options["priority"], run_after=options["delay"]
        )
        if isinstance(values, dict):
            call = definition.prepare(**values)
        else:
            call = definition.prepare(*(values if isinstance(values, list) else [values]))
    except (UnknownJobError, PayloadError, TypeError, ValueError) as error:
        raise CommandError(error) from None
    job = call.enqueue()
    out.report({"id": job.pk, "name": job.name, "queue_name": job.queue_name, "state": job.state})
    out.line(f'Enqueued {job} on the queue "{job.queue_name}".')


def retry(out: Output, options: Options) -> None:
    _change(out, options, controls.retry, "retried", by_id=RETRIABLE, for_all={"failed"})


def cancel(out: Output, options: Options) -> None:
    _change(out, options, controls.cancel, "cancelled", by_id=UNFINISHED, for_all=UNFINISHED)


def flush(out: Output, options: Options) -> None:
    if unfinished := sorted(UNFINISHED.intersection(options["state"] or ())):
        raise CommandError(f'A {unfinished[0]} job has not ended. Use "jobs cancel" first.')
    cutoff = clock.after(-min(options["older_than"] or 0, LONGEST))
    jobs = filters.filtered(options).filter(state__in=ENDED, finished_at__lte=cutoff)
    _apply_to_all(out, options, jobs, controls.flush, "deleted")


def _age(text: str) -> float:
    # Whoever types 30 may mean days, and would lose all but the last half minute.
    if (age := arguments.duration(text)) and text.strip().replace(".", "", 1).isdecimal():
        raise ArgumentTypeError(f"expected a unit, like {text.strip()}d or {text.strip()}s")
    return age


def _change(
    out: Output, options: Options, action: Action, verb: str, by_id: Set[str], for_all: Set[str]
) -> None:
    words = {word for group in options["ids"] for word in group}
    jobs = filters.filtered(options)
    if words == {filters.ALL}:
        _apply_to_all(out, options, jobs.filter(state__in=for_all), action, verb)
        return
    if filters.ALL in words:
        raise CommandError('Give ids or "all", not both.')
    count, complaints = 0, []
    for ids in chunks(sorted(words)):
        states = dict(jobs.filter(pk__in=ids).values_list("pk", "state"))
        fit = [pk for pk in ids if states.get(pk) in by_id]
        complaints += [
            f"Job {pk} is {states[pk]}, so it cannot be {verb}."
            if pk in states
            else f"There is no job {pk}{' that matches' if has_filters(jobs) else ''}."
            for pk in ids
            if states.get(pk) not in by_id
        ]
        count += (changed := action(controls.exactly(fit)))
        if changed < len(fit):
            complaints.append("Some jobs changed meanwhile, or follow a stopped link of a chain.")
    _report(out, verb, count)
    if complaints:
        raise CommandError("\n".join(complaints))


def _apply_to_all(
    out: Output, options: Options, jobs: JobQuerySet, action: Action, verb: str
) -> None:
    sizes = dict(jobs.values_list("state").annotate(Count("pk")).order_by("state"))
    # The ids are read before the question, so that the answer covers no job that comes later.
    found, total = chunks(rows.ids_of(jobs)), sum(sizes.values())
    if total and options.get("interactive"):
        parts = ", ".join(f"{size:,} {state}" for state, size in sizes.items())
        question = f"{plural(total, 'job')} ({parts}) will be {verb}. Go on? [y/N] "
        out.stderr.write(question, style_func=str, ending="")
        out.stderr.flush()
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise CommandError(f"Nothing was {verb}. Pass --noinput to skip the question.")
    steps = out.progress(verb.capitalize(), found, total)
    _report(out, verb, sum(action(controls.exactly(ids)) for ids in steps))


def _report(out: Output, verb: str, count: int) -> None:
    out.report({verb: count})
    out.line(f"{verb.capitalize()} {plural(count, 'job')}.")
