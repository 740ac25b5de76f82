import os

from django.conf import settings
from django.db import models

if settings.QUEUE == "ours":
    from django_jobs import At, Events


class SixFields(models.Model):
    name = models.CharField(max_length=100, default="Ada Lovelace")
    email = models.EmailField(default="ada@example.com")
    status = models.CharField(max_length=20, default="new")
    score = models.IntegerField(default=0)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        abstract = True


class Plain(SixFields):
    pass


class Dated(SixFields):
    due_at = models.DateTimeField()

    if "BENCH_TIMERS" in os.environ:
        events = Events(at=At("due_at", "benchmarks.app.jobs.handle"))


if settings.QUEUE == "ours":

    class Watched(SixFields):
        events = Events(
            create=["benchmarks.app.jobs.handle"],
            update=["benchmarks.app.jobs.handle"],
            delete=["benchmarks.app.jobs.handle"],
        )


if "BENCH_LIFECYCLE" in os.environ:
    from django_lifecycle import AFTER_CREATE, AFTER_UPDATE, LifecycleModelMixin, hook

    class Hooked(LifecycleModelMixin, SixFields):
        @hook(AFTER_CREATE)
        @hook(AFTER_UPDATE, when="score", has_changed=True)
        def notify(self):
            from benchmarks.queues.django_tasks import JOBS

            JOBS["empty"].enqueue(self.pk)
