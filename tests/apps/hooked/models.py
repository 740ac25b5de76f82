from django.db import models

from django_jobs import Events


class Account(models.Model):
    name = models.CharField(max_length=50, default="")
    api_key = models.CharField(max_length=50, default="")


class Signup(models.Model):
    events = Events(create="tests.apps.hooked.jobs.welcome")
