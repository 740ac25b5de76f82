from django.db import models


class Tally(models.Model):
    name = models.CharField(max_length=50, primary_key=True)
    count = models.BigIntegerField(default=0)

    @classmethod
    def add(cls, name, amount=1):
        cls.objects.filter(name=name).update(count=models.F("count") + amount)

    @classmethod
    def of(cls, name):
        return cls.objects.get(name=name).count
