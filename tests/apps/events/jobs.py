from django_jobs import Event, job

received = []


@job
def note(event: Event):
    received.append(event)


@job
def other(event: Event):
    received.append(event)


@job(key="{body}", ordered=True)
def by_body(event: Event):
    pass


@job
def bump(event: Event):
    event.model.objects.filter(pk=event.pk).update(n=event.data["n"] + 1)
