"""Under django-tenants, each tenant has this table in a schema of its own."""

from django.db import models

from django_jobs.events import At, Events

IN_ORDER = "tests.libraries.shop.jobs.in_order"


class Order(models.Model):
    name = models.CharField(max_length=20)
    due_at = models.DateTimeField(null=True)

    events = Events(
        create=IN_ORDER, update=IN_ORDER, at=At("due_at", "tests.libraries.shop.jobs.name_now")
    )
