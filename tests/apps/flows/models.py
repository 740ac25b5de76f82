from django.db import models


class Item(models.Model):
    number = models.IntegerField(default=0)
    visits = models.IntegerField(default=0)

    class Meta:
        ordering = ("-number",)
