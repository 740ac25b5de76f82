"""`jobs signal`: sending a workflow a signal, or ending its sleep."""

import sys
from typing import Any

from django.core.management import CommandError

from django_jobs.engine import controls
from django_jobs.management.subcommands import filters
from django_jobs.management.subcommands.output import Options, Output, add
from django_jobs.models import Job
from django_jobs.models.states import ENDED
from django_jobs.utils.text import did_you_mean, one_line
from django_jobs.workflows import typed


def register(subparsers: Any) -> None:
    about = "Send a workflow a signal, or skip its sleep."
    option = add(subparsers, "signal", signal, about, reports=True).add_argument
    option("ids", metavar="ID", type=filters.job_ids, help="An id, or several with commas.")
    option("signal", metavar="NAME", nargs="?", default="")
    option("data", metavar="JSON", nargs="?", default="", help="Or - for standard input.")
    option("--skip-sleep", action="store_true", help="End the job's sleep instead.")


def signal(out: Output, options: Options) -> None:
    if filters.ALL in options["ids"]:
        raise CommandError("Give the ids of the jobs to signal.")
    if bool(options["signal"]) == options["skip_sleep"]:
        raise CommandError("Give either a signal's name or --skip-sleep.")
    try:
        data = typed.data(sys.stdin.buffer.read() if options["data"] == "-" else options["data"])
    except ValueError as error:
        raise CommandError(error) from None
    count, complaints = 0, []
    for job_id in sorted(set(options["ids"])):
        try:
            job = _unfinished(job_id)
            out.line(_skip(job) if options["skip_sleep"] else _send(job, options["signal"], data))
            count += 1
        except ValueError as error:
            complaints.append(one_line(str(error)))
    out.report({"skipped" if options["skip_sleep"] else "signalled": count})
    if complaints:
        raise CommandError("\n".join(complaints))


def _unfinished(job_id: int) -> Job:
    if (job := Job.objects.filter(pk=job_id).only("name", "state").first()) is None:
        raise ValueError(f"There is no job {job_id}.")
    if job.state in ENDED:
        raise ValueError(f"Job {job_id} has ended: it is {job.state}.")
    return job


def _skip(job: Job) -> str:
    if not controls.skip_sleep(controls.exactly([job.pk])):
        raise ValueError(f"Job {job.pk} is not sleeping.")
    return f"Skipped the sleep of {job}."


def _send(job: Job, text: str, data: object) -> str:
    awaited = typed.awaited(job.pk)
    name = typed.name(text, awaited)
    if not job.signal(name, data):
        raise ValueError(f"Job {job.pk} has just ended.")
    sent = f'Sent "{one_line(name)}" to {job}.'
    if name in awaited.values():
        return sent
    return f"{sent} It is kept until the job waits for it.{did_you_mean(name, awaited.values())}"
