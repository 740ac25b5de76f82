from django.db import models


class Note(models.Model):
    """What the jobs leave behind for the tests to read."""

    text = models.CharField(max_length=200, default="")
    number = models.BigIntegerField(default=0)
