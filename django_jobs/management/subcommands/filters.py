"""Choosing jobs on the command line."""

import re
from argparse import ArgumentParser, ArgumentTypeError

from django.core.management import CommandError
from django.db.models import Q

from django_jobs.api import registry
from django_jobs.management import arguments
from django_jobs.management.subcommands.output import Options
from django_jobs.models import Job, State
from django_jobs.models.job_queryset import JobQuerySet
from django_jobs.utils.text import did_you_mean

ALL = "all"


def job_id(text: str) -> int:
    match = re.fullmatch(r"#?\s*(\d{1,18})", text.strip())
    if not match:
        raise ArgumentTypeError(f"expected a job's id, like 12, not {text!r}")
    return int(match[1])


def job_ids(text: str) -> list[int | str]:
    words = re.split(r"[,;\s]+", text.strip().strip(",; "))
    return [ALL if word.lower() == ALL else job_id(word) for word in words]


def states(text: str) -> list[str]:
    names = re.split(r"[,\s]+", text.lower().replace("canceled", "cancelled").strip(", "))
    for name in names:
        if name not in State.values:
            near = did_you_mean(name, State.values)
            raise ArgumentTypeError(
                f"the states are {', '.join(State.values)}, not {name!r}.{near}"
            )
    return names


def add_filters(parser: ArgumentParser, *, state: bool = False) -> None:
    add = parser.add_argument
    if state:
        add("--state", action="extend", type=states, help="Only in these states, like done,failed.")
    add("--queue", action="extend", type=arguments.queue_names, help="Only in these queues.")
    add("--name", type=_name, help="Only this job, like shop.jobs.build_invoice or build_invoice.")
    add("--cause", type=_name, help='Only with this cause, as "jobs failed" shows it.')
    add("--group", type=_group, help='Only the failed jobs of this group of "jobs failed".')


def filtered(options: Options) -> JobQuerySet:
    jobs = Job.objects.all()
    for option, column in (("state", "state"), ("queue", "queue_name")):
        if given := options.get(option):
            # call_command() passes its keywords through as they are.
            jobs = jobs.filter(**{f"{column}__in": [given] if isinstance(given, str) else given})
    if name := options.get("name"):
        jobs = jobs.filter(_named(name))
    if cause := options.get("cause"):
        jobs = jobs.filter(cause__iexact=cause)
    if (group := options.get("group")) is not None:
        jobs = jobs.filter(state="failed", failure_hash=group)
    return jobs


def _named(name: str) -> Q:
    match = Q(name__iexact=name) | Q(name__iendswith=f".{name}")
    defined = [form for full in registry.definitions for form in (full, full.rpartition(".")[2])]
    # A slip of the finger must not pass for "nothing left to retry".
    if name.lower() not in map(str.lower, defined) and not Job.objects.filter(match).exists():
        raise CommandError(f'There is no job called "{name}".{did_you_mean(name, defined)}')
    return match


def _name(text: str) -> str:
    # An unset shell variable must not widen the choice to every job.
    if not text.strip() or not text.strip().isprintable():
        raise ArgumentTypeError(f"expected a name, not {text!r}")
    return text.strip()


def _group(text: str) -> int:
    if not re.fullmatch("[0-9]{1,19}", text.strip()) or int(text) >= 2**63:
        raise ArgumentTypeError(f'expected the number of a group of "jobs failed", not {text!r}')
    return int(text)
