"""What an alert's mail says. It is plain text, and holds no arguments."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from textwrap import indent

from django.conf import settings
from django.core.mail import EmailMessage
from django.utils import timezone

from django_jobs.api import conf
from django_jobs.models import Alert, Attempt, Job
from django_jobs.models.fields import to_utc
from django_jobs.monitoring import admin_url, record_of
from django_jobs.monitoring.links import record_url
from django_jobs.utils.text import one_line, printable

# How many kinds of failure one mail shows with a traceback, and how many it lists.
IN_FULL = 10
IN_BRIEF = 200


@dataclass
class Group:
    """The waiting alerts of one kind."""

    name: str
    cause: str
    is_failure: bool
    ids: array[int] = field(default_factory=lambda: array("q"))


def gather() -> list[Group]:
    """The alerts that wait to be mailed, by kind, oldest first."""
    # Reading the ids pins down what this mail accounts for, whatever is committed meanwhile.
    waiting = Alert.objects.filter(sent_at=None).values_list("pk", "name", "cause", "job_id")
    groups: dict[tuple[str, str], Group] = {}
    for pk, name, cause, job_id in waiting.iterator():
        if (name, cause) not in groups:
            groups[name, cause] = Group(name, cause, job_id is not None)
        groups[name, cause].ids.append(pk)
    return sorted(groups.values(), key=lambda group: min(group.ids))


def write(groups: Sequence[Group], recipients: list[str]) -> EmailMessage:
    failures = [group for group in groups if group.is_failure]
    ids = [max(group.ids) for group in groups if not group.is_failure]
    problems = [alert.error for alert in Alert.objects.filter(pk__in=ids).order_by("pk")]
    firsts = [Alert.objects.get(pk=min(group.ids)) for group in failures[:IN_FULL]]

    headlines = [problem.partition("\n")[0] for problem in problems]
    if failures:
        headlines.append(_headline(failures, firsts[0]))
    subject = headlines[0] + (f" (and {len(headlines) - 1} more)" if headlines[1:] else "")
    sections = list(problems)
    if len(failures) > 1:
        sections.append("\n".join(_tally(failures)))
    sections += ["\n".join(_details(*pair)) for pair in zip(failures, firsts, strict=False)]
    return EmailMessage(
        # Mail programs would decode "=?...?=" into any text at all, newlines included.
        subject=one_line(f"{settings.EMAIL_SUBJECT_PREFIX}{subject}", 200).replace("=?", "= ?"),
        body=printable(f"\n\n{'-' * 70}\n\n".join(sections)) + "\n",
        from_email=settings.SERVER_EMAIL,
        to=recipients,
        headers={"Auto-Submitted": "auto-generated"},
    )


def _headline(failures: Sequence[Group], first: Alert) -> str:
    total = sum(len(group.ids) for group in failures)
    what = "Job failed" if total == 1 else f"{total:,} jobs failed"
    kinds = f" in {len(failures):,} ways" if failures[1:] else ""
    return f"{what}{kinds}: {first.name}: {first.error}"


def _tally(failures: Sequence[Group]) -> Iterator[str]:
    for group in failures[:IN_BRIEF]:
        yield f"{len(group.ids):>7,}  {one_line(group.name)}: {one_line(group.cause)}"
    if rest := failures[IN_BRIEF:]:
        yield f"{sum(len(group.ids) for group in rest):>7,}  of {len(rest):,} other kinds"


def _details(group: Group, alert: Alert) -> Iterator[str]:
    job_id = alert.job_id or 0
    job = Job.objects.filter(pk=job_id).first()
    record = job and record_of(job)
    when = timezone.localtime(to_utc(alert.created_at), timezone.get_default_timezone())
    which = str(job_id)
    if len(group.ids) > 1:
        yield f"{len(group.ids):,} jobs failed in this way. This is the first of them."
        if job and job.failure_hash:
            which = f"all --group {job.failure_hash}"
            yield 'The command retries those with a message like its own. "jobs failed" lists all.'
        yield ""
    facts = {
        "Job": f"{alert.name} #{job_id}",
        "Queue": job and job.queue_name,
        "Record": job and record and f"{record} {_link(record_url(job, record))}",
        "Attempts": str(alert.attempts),
        "Failed": f"{when:%Y-%m-%d %H:%M:%S %Z}",
        "Error": alert.error,
        "Admin": job and _link(admin_url(Job._meta.label, job_id)),
        "Retry": job and f"manage.py jobs retry {which}",
    }
    yield from (f"{label + ':':<10}{one_line(text)}" for label, text in facts.items() if text)
    attempt = Attempt.objects.filter(job=job_id, error=alert.error).last()
    if attempt and attempt.traceback:
        yield "\n" + indent(attempt.traceback.rstrip(), "    ")


def _link(path: str) -> str:
    return path and conf.get().site_url + path
