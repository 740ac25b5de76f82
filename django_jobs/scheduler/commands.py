"""A scheduled management command, as a job. The command line stays in the code.

The command runs inside the job's process, so that it shares the job's timeout, transaction and
`current_job()`. It is started the way `manage.py` starts it, since `call_command()` passes other
options, skips `run_from_argv()` and leaves `sys.argv` as the worker's.
"""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from django.core.management import BaseCommand, CommandError, get_commands, load_command_class

from django_jobs.api import redaction
from django_jobs.api.definitions import JobDefinition
from django_jobs.api.options import SHAREABLE
from django_jobs.internals.objects import redirect_output
from django_jobs.scheduler import console
from django_jobs.serialization.redactor import MASK

OPTIONS = {*SHAREABLE, "limit"}
# How much of a failed command's output goes into its traceback.
OUTPUT_ON_FAILURE = 5000

_LAUNCHER = re.compile(r"(.*[/\\])?(python[\d.]*|manage\.py|django-admin)(\.exe)?")
_SHELL_OPERATOR = re.compile(r"\|\|?|&&?|;|<|>>?[\w/.~-]*|[12&]>>?\S*")


def split(command: str | Sequence[str]) -> list[str]:
    """The words of a command line, without the `python manage.py` before them."""
    if isinstance(command, str):
        # This way of splitting keeps the quotes, and a quoted ">" is an ordinary argument.
        for word in filter(_SHELL_OPERATOR.fullmatch, _words_as_typed(command)):
            raise ValueError(f'No shell reads its command, so "{word}" would be an argument.')
    argv = shlex.split(command) if isinstance(command, str) else list(map(str, command))
    while argv and (_LAUNCHER.fullmatch(argv[0]) or argv[:2] == ["-m", "django"]):
        del argv[: 2 if argv[0] == "-m" else 1]
    if not argv:
        raise ValueError('command must name a management command, like "refresh_rates --all".')
    return argv


def shown(argv: Sequence[str]) -> str:
    words = redaction.masked_command(argv)
    return " ".join(word if word.endswith(MASK) else shlex.quote(word) for word in words)


def define(name: str, argv: Sequence[str], options: dict[str, Any]) -> JobDefinition[[], str]:
    def run_command() -> str:
        with console.attached(argv) as output:
            try:
                _run(argv, output)
            except BaseException as error:
                if text := output.tail(OUTPUT_ON_FAILURE):
                    error.add_note(f"The command's output:\n{text}")
                raise
        return output.tail()

    redaction.constants[name] = list(argv)
    given: Any = {"name": name, "max_attempts": 1, **options}
    return JobDefinition(run_command, given)


def is_command(definition: JobDefinition[..., Any]) -> bool:
    return definition.function.__module__ == __name__


def _words_as_typed(command: str) -> list[str]:
    return re.findall(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s"'\\])+""", command)


def _run(argv: Sequence[str], output: console.Output) -> None:
    name = argv[0]
    if (app := get_commands().get(name)) is None:
        raise CommandError(f"There is no command {name!r}.")
    command = app if isinstance(app, BaseCommand) else load_command_class(app, name)
    try:
        if getattr(type(command), "run_from_argv", None) is BaseCommand.run_from_argv:
            _execute(command, argv, output)
        else:
            command.run_from_argv(["manage.py", *argv])
    except SystemExit as stop:
        if stop.code:
            raise CommandError(f"{name} exited with {stop.code!r}.") from stop


def _execute(command: BaseCommand, argv: Sequence[str], output: console.Output) -> None:
    """Django's `run_from_argv()`, which would also close the job's connections and hide errors."""
    options = vars(command.create_parser("manage.py", argv[0]).parse_args(argv[1:]))
    args = options.pop("args", ())
    # The worker ran the system checks when it started.
    options["skip_checks"] = True
    # Set directly, the streams also catch what the command's own threads write to them.
    redirect_output(command, output)
    command.execute(*args, **options)
