import io
import os
import sys
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand
from django.db import Error

from django_jobs.management.commands import runworker
from django_jobs.management.startup import require_database
from django_jobs.management.subcommands import actions, health, schedule, signal, status, workers
from django_jobs.management.subcommands.output import Output
from django_jobs.worker.child import bootstrap


class Command(BaseCommand):
    help = "Inspect and manage jobs, queues, workers and schedules."

    def add_arguments(self, parser: ArgumentParser) -> None:
        subparsers = parser.add_subparsers(dest="subcommand", required=True, metavar="subcommand")
        for module in (status, actions, signal, workers, health, schedule):
            module.register(subparsers)

    def get_check_kwargs(self, options: dict[str, Any]) -> Any:
        if options["subcommand"] == "worker":
            return runworker.Command().get_check_kwargs(options)
        # A probe runs every few seconds, and has no use for the checks of the whole project.
        return {"tags": ["django_jobs"]}

    def execute(self, *args: Any, **options: Any) -> Any:
        if options["subcommand"] == "worker":
            bootstrap.serve_if_child()
        for stream in (sys.stdout, sys.stderr):
            # A pipe on Windows has a legacy encoding, which lacks most of the characters in use.
            if isinstance(stream, io.TextIOWrapper) and stream.errors != "backslashreplace":
                stream.reconfigure(errors="backslashreplace")
        return super().execute(*args, **options)

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            options["handler"](Output(self.stdout, self.stderr, options), options)
            self.stdout.flush()
        except BrokenPipeError:
            # The reader has had enough, as `head` does. Python would flush again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise SystemExit(1) from None
        except Error:
            require_database(wait=False)
            raise
