from django.db import models

from django_jobs import Events


class Mark(models.Model):
    text = models.CharField(max_length=100)


class Parcel(models.Model):
    label = models.CharField(max_length=100)

    events = Events(create=["tests.apps.drivers.jobs.announce"])
