"""A plug-in for the `celery` command, which loads it from the entry point `celery.commands`.

Most of its subcommands, such as `call` and `inspect`, never set Django up. They would not know our
broker, so here it is offered to them, and Django is set up only if one of them uses it.
"""

import click
import django
from django.apps import apps
from kombu.transport import TRANSPORT_ALIASES

from django_jobs.contrib.celery import SCHEME, TRANSPORT


def _transport() -> str:
    if not apps.ready:
        django.setup()
    return TRANSPORT


@click.command(SCHEME, hidden=True)
def command() -> None:
    """Say how tasks are run on this broker. An entry point has to name a command."""
    click.echo(f'Tasks on {SCHEME}:// are run by "manage.py runworker".')


TRANSPORT_ALIASES.setdefault(SCHEME, _transport)  # type: ignore[arg-type]
