from django.db import models


class Team(models.Model):
    region = models.CharField(max_length=20, default="north")


class Subscription(models.Model):
    team = models.ForeignKey(Team, models.CASCADE, null=True)
    status = models.CharField(max_length=20, default="active")
    api_token = models.CharField(max_length=20, default="")
    ends_at = models.DateTimeField(null=True)
    renews_on = models.DateField(null=True)


class Booking(models.Model):
    pk = models.CompositePrimaryKey("room", "night")
    room = models.UUIDField()
    night = models.DateField()
