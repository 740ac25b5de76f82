from datetime import timedelta

from django_jobs import Event, Fail, current_job, job
from tests.apps.keys.jobs import tenant

# Each event that was handled, with its handler's name and the tenant.
fired = []


@job
def remind(event: Event):
    fired.append(("remind", event, tenant.get()))


@job
def expire(event: Event):
    fired.append(("expire", event, tenant.get()))


@job
def notify(event: Event):
    fired.append(("notify", event, tenant.get()))


@job(ordered=True)
def in_order(event: Event):
    fired.append((event.action, event, None))


@job(debounce=1, key="{status}")
def by_status(event: Event):
    fired.append(("by_status", event, None))


@job(backoff=3600)
def flaky(event: Event):
    fired.append(("flaky", event, None))
    raise {"active": ValueError, "hopeless": Fail}[event.data["status"]]("No luck.")


@job
def renew(event: Event):
    fired.append(("renew", event, None))
    event.model.objects.filter(pk=event.pk).update(
        ends_at=event.data["ends_at"] + timedelta(days=30)
    )


@job
def wind_down(event: Event):
    run = current_job()
    run.step("clear", lambda: event.model.objects.update(ends_at=None))
    run.sleep("grace", timedelta(days=1))
    fired.append(("wind_down", event, None))
