"""`jobs pause`, `resume`, `restart` and `worker`."""

from typing import Any

from django.core.management import CommandError, load_command_class

from django_jobs import monitoring
from django_jobs.engine import liveness
from django_jobs.management import arguments
from django_jobs.management.subcommands.output import Options, Output, add, plural
from django_jobs.store import queues
from django_jobs.utils.text import did_you_mean


def register(subparsers: Any) -> None:
    for parser in (
        add(subparsers, "pause", pause, "Start no more jobs from a queue.", reports=True),
        add(subparsers, "resume", resume, "Resume a paused queue.", reports=True),
    ):
        parser.add_argument("queues", metavar="QUEUE", nargs="+", type=arguments.queue_names)
    add(subparsers, "restart", restart, "Restart every worker on the current code.", reports=True)
    _runworker().add_arguments(add(subparsers, "worker", work, "The same as runworker."))


def pause(out: Output, options: Options) -> None:
    names, known = _names(options)
    for name in names:
        is_new = queues.pause(name)
        out.line(f'The queue "{name}" {"is paused" if is_new else "was paused already"}.')
        if name not in known:
            out.stderr.write(f'Nothing uses the queue "{name}" yet.{did_you_mean(name, known)}')
    out.report({"paused": names})


def resume(out: Output, options: Options) -> None:
    names, known = _names(options)
    for name in names:
        if name not in known:
            raise CommandError(f'There is no queue "{name}".{did_you_mean(name, known)}')
    for name in names:
        out.line(f'The queue "{name}" {"is resumed" if queues.resume(name) else "was not paused"}.')
    out.report({"resumed": names})


def restart(out: Output, options: Options) -> None:
    count = liveness.request_restart()
    out.report({"restarting": count})
    out.line(f"Asked {plural(count, 'worker')} to restart." if count else "No worker is alive.")


def work(out: Output, options: Options) -> None:
    _runworker().handle(**options)


def _runworker() -> Any:
    """Ours, also where another app has a command of that name."""
    return load_command_class("django_jobs", "runworker")


def _names(options: Options) -> tuple[list[str], list[str]]:
    """The queues that were named, and all that are known."""
    given = dict.fromkeys(name for group in options["queues"] for name in group)
    return list(given), [queue.name for queue in monitoring.queues()]
