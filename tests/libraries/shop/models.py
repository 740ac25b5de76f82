from django.db import models
from djmoney.models.fields import MoneyField
from model_utils import FieldTracker
from model_utils.models import SoftDeletableModel, TimeStampedModel
from polymorphic.models import PolymorphicModel
from simple_history.models import HistoricalRecords

from django_jobs import Events, On

JOBS = "tests.libraries.shop.jobs"
NOTE = f"{JOBS}.note"
EVERYTHING = {"create": NOTE, "update": NOTE, "delete": NOTE}


class Document(models.Model):
    pass


class Invoice(Document):
    """Cached by django-cacheops."""

    status = models.CharField(max_length=10)

    events = Events(update=NOTE)


class Paper(models.Model):
    pass


class Receipt(Paper):
    """Cached by django-cachalot."""

    status = models.CharField(max_length=10)

    events = Events(update=NOTE)


class Contact(PolymorphicModel):
    name = models.CharField(max_length=20, default="")

    events = Events(**EVERYTHING)


class Buyer(Contact):
    plan = models.CharField(max_length=10, default="")

    own_events = Events(**EVERYTHING)


class Article(models.Model):
    title = models.CharField(max_length=20)

    events = Events(update=On(NOTE, fields=["title"]))


class Lead(TimeStampedModel):
    name = models.CharField(max_length=20)
    slug = models.CharField(max_length=20)

    events = Events(update=f"{JOBS}.set_slug")


class Comment(SoftDeletableModel):
    text = models.CharField(max_length=20, default="")

    tracker = FieldTracker()
    events = Events(**EVERYTHING)


class Item(models.Model):
    price = MoneyField(max_digits=8, decimal_places=2, default_currency="EUR")

    events = Events(update=On(NOTE, fields=["price"]))


class Audited(models.Model):
    events = Events(**EVERYTHING)

    class Meta:
        abstract = True


class Policy(Audited):
    name = models.CharField(max_length=20)

    history = HistoricalRecords(bases=[Audited])


class Sale(models.Model):
    total = models.IntegerField()
    rank = models.IntegerField(default=0)

    events = Events(update=NOTE)


class Plan(models.Model):
    """Under django-tenants, all tenants share this table."""

    name = models.CharField(max_length=20)

    events = Events(create=f"{JOBS}.in_order", update=f"{JOBS}.in_order")
