from django.db import models

from django_jobs import Events


class Article(models.Model):
    title = models.CharField(max_length=50, default="")
    views = models.IntegerField(default=0)

    events = Events(
        create=["tests.apps.keys.jobs.reindex"],
        update=["tests.apps.keys.jobs.reindex"],
        delete=["tests.apps.keys.jobs.reindex"],
    )


class Deal(models.Model):
    tenant_id = models.IntegerField(default=1)
    stage = models.IntegerField(default=0)

    events = Events(update=["tests.apps.keys.jobs.push_change"])
