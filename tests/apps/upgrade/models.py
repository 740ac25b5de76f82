from django.db import models

from django_jobs import Events

HANDLER = "tests.apps.upgrade.jobs.heard"


class Ticket(models.Model):
    title = models.CharField(max_length=20)
    events = Events(create=[HANDLER], update=[HANDLER], delete=[HANDLER])
