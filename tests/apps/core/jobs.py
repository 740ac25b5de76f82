import asyncio
import os
from contextlib import suppress
from datetime import timedelta

from django.db import DatabaseError, connection, transaction
from django.utils import timezone, translation

from django_jobs import Fail, Snooze, current_job, job
from tests.apps.core.models import Note

received = []


@job
def nothing(*args, **kwargs):
    pass


@job
def echo(value):
    received.append(value)
    return value


@job
def note(text, number=0):
    Note.objects.create(text=text, number=number)


@job
def append_line(path, number):
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, b"%d\n" % number)
    os.close(descriptor)


@job
def shadowing(name, self, priority, run_after=None):
    return [name, self, priority, run_after]


@job
async def async_note(text):
    await asyncio.sleep(0)
    await Note.objects.acreate(text=text, number=current_job().id)
    return text


@job(max_attempts=3, backoff=[10, 60])
def always_fails(message="broken"):
    raise ValueError(message)


@job(backoff=0)
def fails_once():
    if current_job().attempt == 1:
        raise ValueError("first time")
    return current_job().attempt


class Unspeakable(Exception):
    def __str__(self):
        raise RuntimeError("no words")


@job(max_attempts=1)
def raises(kind):
    raise {
        "nul": ValueError("a\0b"),
        "surrogate": ValueError("a\ud800b"),
        "huge": ValueError("x" * 10_000_000),
        "escape": ValueError("\x1b[2Jgone \U0001f4a5"),
        "unspeakable": Unspeakable(),
    }[kind]


@job(max_attempts=1)
def leaks(user, password):
    raise ValueError(f"{user} could not log in with {password}")


@job(give_up_on=LookupError)
def gives_up():
    raise KeyError("no such thing")


@job
def refuses():
    raise Fail("The card was declined.")


@job(max_attempts=1)
def snoozes(times):
    Note.objects.create(text="snooze")
    if Note.objects.count() <= times:
        raise Snooze(timedelta(minutes=1))


@job
def mourn(failed):
    Note.objects.create(text=f"{failed.name} {translation.get_language()}", number=failed.pk)


@job(max_attempts=2, backoff=0, on_failure=mourn)
def mourned():
    raise ValueError("gone")


@job(expires=60, backoff=0)
def perishable(fail_first=False):
    if fail_first and current_job().attempt == 1:
        raise ValueError("first time")


@job
def unstorable_result():
    Note.objects.create()
    return object()


@job
def surroundings():
    return [translation.get_language(), timezone.get_current_timezone_name()]


@job
def halfway():
    current_job().progress(5, 10)


@job(backoff=0, max_attempts=2)
def collects_keys():
    Note.objects.create(text=current_job().idempotency_key)
    raise ValueError


@job(backoff=0)
def stepping():
    first = current_job().step("first", lambda text: Note.objects.create(text=text), "step")
    if current_job().attempt == 1:
        raise ValueError("after the step")
    return first.text


@job(backoff=0)
async def async_stepping():
    first = await current_job().step("first", Note.objects.acreate, text="step")
    second = await current_job().step("second", Note.objects.create, text="sync step")
    if current_job().attempt == 1:
        raise ValueError("after the steps")
    return [first.text, second.text]


@job(atomic=True, backoff=0)
def atomic_note():
    Note.objects.create(number=current_job().attempt)
    if current_job().attempt == 1:
        raise ValueError("rolled back")


@job(max_attempts=1)
def breaks_the_transaction():
    first = Note.objects.create()
    Note.objects.create(pk=first.pk)


@job
def swallows_a_database_error():
    with suppress(DatabaseError), connection.cursor() as cursor:
        cursor.execute("SELECT * FROM nowhere")


@job
def fails_after_its_commit(robust):
    transaction.on_commit(lambda: 1 / 0, robust=robust)
    transaction.on_commit(Note.objects.create)


class Reports:
    @staticmethod
    @job
    def inner(value):
        return value

    @job
    @staticmethod
    async def outer(value):
        return value


@job
def endless():
    endless.enqueue()


@job(name="renamed", aliases=["tests.apps.core.jobs.old_name"], queue_name="Heavy", priority=5)
def renamed():
    return "ran"
