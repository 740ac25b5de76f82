"""Writes format_1.json. It runs only on release 1.0.0:

PYTHONPATH=. python tests/upgrade/record.py    # with django_jobs/ checked out at 1.0.0
"""

import json
import time
from pathlib import Path

import django
from django.conf import settings
from django.core.management import call_command
from django.utils import timezone, translation

settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    INSTALLED_APPS=["django_jobs", "tests.apps.upgrade"],
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
    TIME_ZONE="UTC",
)


def leave_half_way():
    from django_jobs.scheduler.ticks import Ticker

    from django_jobs import batch, chain, schedule
    from django_jobs.models import Alert, Job, Worker
    from django_jobs.store import claims, statistics, waking
    from django_jobs.testing import run_jobs
    from tests.apps.upgrade import jobs
    from tests.apps.upgrade.models import Ticket

    def notes(*labels):
        return [jobs.note.prepare(label) for label in labels]

    jobs.broken.append(True)
    jobs.echo.enqueue(jobs.VALUES)
    chain(notes("link 1", "fragile link 2", "link 3")).enqueue()
    then, catch, finally_ = notes("then", "catch", "finally")
    batch(notes("member 1", "fragile member 2", "member 3"), then=then, catch=catch).enqueue()
    jobs.stepping.enqueue("a", "old")
    for number in range(3):
        jobs.in_order.enqueue(number)
        jobs.metered.enqueue()
    jobs.once.enqueue("a")
    run_jobs(raise_errors=False)
    Alert.objects.update(sent_at=None)
    time.sleep(statistics.MARGIN.total_seconds())
    statistics.roll_up()

    now = timezone.now()
    worker = Worker.objects.create(name="gone", started_at=now, heartbeat_at=now)
    jobs.note.enqueue("was running")
    outlook = claims.Outlook()
    outlook.look()
    outlook.claim(1, 1, worker.pk)

    for value in jobs.VALUES:
        jobs.echo.enqueue(value)
    with translation.override("nl"):
        jobs.language.enqueue()
    jobs.echo.enqueue(Ticket.objects.create(title="kept"))
    ticket = Ticket.objects.create(title="a")
    Ticket.objects.filter(pk=ticket.pk).update(title="b")
    ticket.delete()
    batch([chain(notes("waiting 1", "waiting 2"))], finally_=finally_).enqueue()
    jobs.note.using(run_after=600).enqueue("delayed")
    Job.objects.filter(name=jobs.stepping.name).retry()
    schedule("upgrade", jobs.note.prepare("scheduled"), every=1800)
    Ticker().run_round()
    waking.advance()


def dump():
    from django.apps import apps

    tables = {model._meta.label: list(model.objects.values()) for model in apps.get_models()}
    lines = [
        f'"{label}": [\n' + ",\n".join(json.dumps(row, default=str) for row in rows) + "\n]"
        for label, rows in tables.items()
    ]
    text = f'{{"at": "{timezone.now()}", "tables": {{\n' + ",\n".join(lines) + "\n}}\n"
    Path(__file__).with_name("format_1.json").write_text(text)


if __name__ == "__main__":
    django.setup()
    call_command("migrate", run_syncdb=True, verbosity=0)
    leave_half_way()
    dump()
