"""What an exception means for the attempt that raised it, and how it is shown."""

import sys
import traceback
from pathlib import Path
from types import FrameType, TracebackType

from django_jobs.api import middleware
from django_jobs.api.options import Options
from django_jobs.engine.running_job import RunningJob
from django_jobs.engine.start_guards import Obsolete
from django_jobs.exceptions import Fail, JobFailed, Retry, Snooze, Stopped
from django_jobs.models import Job
from django_jobs.serialization.redactor import Redactor
from django_jobs.store.outcomes import SUSPENDED, Kind, Outcome
from django_jobs.store.transitions import fails_for_good
from django_jobs.utils.project import in_project, settings_package
from django_jobs.utils.text import one_line, printable

MISSING_RECORD = "Missing record"

# Every traceback would open with these files' frames, which say nothing about the job.
_RUNNERS = (str(Path(__file__).with_name("execute.py")), middleware.__file__)


class Unrunnable(Exception):
    """The job's own code has not started, and trying again would not change that.

    Its argument is the cause to show, and it is raised `from` the error that has the details.
    """


def outcome_of(job: RunningJob, error: BaseException, options: Options) -> Outcome:
    """The first rule that applies decides. Sets `job.error` if the exception is an error."""
    if job.is_suspended and not job.stop_reason:
        return SUSPENDED
    if isinstance(error, Obsolete):
        return Outcome(Kind.EXPIRED, error.cause, str(error))
    if isinstance(error, Unrunnable) and _is_hook_of_deleted_job(job):
        return Outcome(Kind.EXPIRED, "Job deleted", "The job that it was to be given is deleted.")
    if isinstance(error, Snooze):
        return Outcome(Kind.SNOOZE, delay=error.after)
    job.error = error.__cause__ if isinstance(error, Unrunnable) else error
    failed = describe(shown(error), job.redactor)
    if job.stop_reason:
        return job.stop_reason._replace(
            traceback=failed.traceback, exception_path=failed.exception_path
        )
    if isinstance(error, Stopped):
        return failed._replace(kind=Kind.INTERRUPTED)
    if isinstance(error, Unrunnable):
        message = one_line(job.redactor.text(str(job.error)), 1000)
        return Outcome(Kind.FATAL, error.args[0], message)
    if job.met_outage(error):
        return failed._replace(kind=Kind.INTERRUPTED, delay=1)
    if isinstance(error, Retry):
        return failed._replace(retry_after=error.after)
    return failed if options.retries(error) else failed._replace(kind=Kind.FATAL)


def refuse_returned(result: object) -> None:
    """Fail a job that has returned a `Retry`, `Snooze` or `Fail`, which only work when raised."""
    kind = result if isinstance(result, type) else type(result)
    # A JobFailed is a value, where a workflow has asked for `return_exceptions`.
    if issubclass(kind, Retry | Snooze | Fail) and kind is not JobFailed:
        name = kind.__name__
        raise Fail(f'The job returned {name} instead of raising it. Write "raise {name}(...)".')


def is_final(job: RunningJob, outcome: Outcome, options: Options) -> bool:
    """Whether recording this outcome will fail the job for good."""
    # A subclass of Retry may say that whoever raised it has given the attempt back.
    if outcome.kind is Kind.ERROR and getattr(job.error, "is_refunded", False):
        return False
    return fails_for_good(outcome.kind, job.attempt, options)


def shown(error: BaseException) -> BaseException:
    """The exception that people should see: for `raise Retry() from error`, the latter."""
    if isinstance(error, Retry | Unrunnable) and error.__cause__ is not None:
        return error.__cause__
    return error


def describe(error: BaseException, redactor: Redactor) -> Outcome:
    """A failed attempt with this error, whose texts are masked, escaped and cut."""
    kind, frames = type(error), _own_frames(error)
    try:
        message = str(error)
    except Exception:
        message = "<its __str__ raised>"
    if not (kind is Fail and message):
        message = f"{kind.__qualname__}: {message}".removesuffix(": ")
    # An exception that is only named after `from` was never raised, and has no frames.
    stack = sorted((frame for frame, _ in traceback.walk_tb(frames)), key=_nearness)
    functions = [frame.f_code.co_name for frame in stack]
    lines = traceback.format_exception(kind, error, frames)
    return Outcome(
        Kind.ERROR,
        cause=one_line(" in ".join([kind.__qualname__, *functions[-1:]]), 255),
        error=printable(redactor.text(message), 1000),
        traceback=printable(redactor.text("".join(lines)), 20_000),
        exception_path=one_line(f"{kind.__module__}.{kind.__qualname__}", 255),
    )


def _nearness(frame: FrameType) -> int:
    """A cause names the innermost frame of the project, or else of an installed app, or of all."""
    module, path = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
    package = module.partition(".")[0]
    # Generated code, such as a dataclass's `__init__`, has a file name like "<string>".
    if package == "django_jobs" or package in sys.stdlib_module_names or path.startswith("<"):
        return 0
    if {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts):
        return 3
    # The project may itself be installed as a package.
    return 2 if package == settings_package() else int(in_project(module))


def _is_hook_of_deleted_job(job: RunningJob) -> bool:
    origin = job.envelope.get("hook_of", 0)
    return bool(origin) and not Job.objects.filter(pk=origin).exists()


def _own_frames(error: BaseException) -> TracebackType | None:
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename in _RUNNERS:
        frames = frames.tb_next
    return frames
