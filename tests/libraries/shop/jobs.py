from django.db import connection

from django_jobs import job

# What the jobs below saw, in the order in which they ran.
seen = []


@job
def note(event): ...


@job
def set_slug(event):
    lead = event.instance
    lead.slug = lead.name.lower()
    lead.save()


@job
def status_of(record):
    return record.status


@job
def name_now(event):
    return event.instance.name


@job(max_attempts=1)
def session_number():
    """Tells the session that the job was given, without using it."""
    return connection.connection and connection.connection.info.backend_pid


@job(ordered=True, max_attempts=2, backoff=3600)
def in_order(event):
    if event.data["name"] == "stuck":
        raise ValueError("It is retried in an hour.")
    seen.append((event.action, event.data["name"]))
