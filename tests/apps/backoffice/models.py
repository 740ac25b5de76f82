from django.db import models

from django_jobs import Events


class Customer(models.Model):
    name = models.CharField(max_length=100)
    vat_number = models.CharField(max_length=20, blank=True)
    password = models.CharField(max_length=100, blank=True)
    options = models.JSONField(default=dict, blank=True)

    events = Events(
        update=["tests.apps.backoffice.jobs.note"], delete=["tests.apps.backoffice.jobs.note"]
    )


class Invitation(models.Model):
    token = models.CharField(primary_key=True, max_length=40)
