from django.db import models

from django_jobs import At, Events


class Account(models.Model):
    name = models.CharField(max_length=50, default="")
    api_key = models.CharField(max_length=50, default="")


class Signup(models.Model):
    ends_at = models.DateTimeField(null=True)

    events = Events(
        create="tests.apps.hooked.jobs.welcome",
        at=[At("ends_at", "tests.apps.hooked.jobs.welcome")],
    )
