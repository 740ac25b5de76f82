from django.db import models


class Team(models.Model):
    region = models.CharField(max_length=20, default="north")
