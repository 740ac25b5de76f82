from django.db import models

from django_jobs import At, Events, On


def is_won(event):
    return event.data["status"] == Lead.Status.WON


def is_undecided(event):
    return event.data["status"] == Lead.Status.NEW


class Lead(models.Model):
    class Status(models.TextChoices):
        NEW = "new"
        WON = "won"
        LOST = "lost"

    name = models.CharField(max_length=100)
    email = models.EmailField()
    company = models.CharField(max_length=100)
    vat_number = models.CharField("VAT number", max_length=20, blank=True)
    status = models.CharField(max_length=10, choices=Status, default=Status.NEW)
    follow_up_at = models.DateTimeField(null=True, blank=True)

    events = Events(
        create=["shop.jobs.send_confirmation"],
        update=[On("shop.jobs.open_account", fields=["status"], when=is_won)],
        at=[At("follow_up_at", "shop.jobs.remind_to_follow_up", when=is_undecided)],
    )

    def __str__(self):
        return self.company


class Product(models.Model):
    name = models.CharField(max_length=100)
    origin = models.CharField(max_length=100)
    notes = models.CharField(max_length=200)
    price = models.DecimalField(max_digits=6, decimal_places=2)
    keywords = models.TextField(editable=False)
    synced_at = models.DateTimeField(null=True, editable=False)

    events = Events(
        create=["shop.jobs.reindex"],
        update=[On("shop.jobs.reindex", fields=["name", "origin", "notes"])],
    )

    class Meta:
        ordering = ["id"]

    def __str__(self):
        return self.name


class Order(models.Model):
    class Status(models.TextChoices):
        PLACED = "placed"
        SHIPPED = "shipped"

    product = models.ForeignKey(Product, models.PROTECT)
    email = models.EmailField()
    total = models.DecimalField(max_digits=8, decimal_places=2)
    payment = models.CharField(max_length=40, blank=True)
    invoice = models.CharField(max_length=20, blank=True)
    placed_at = models.DateTimeField(auto_now_add=True)
    status = models.CharField(max_length=10, choices=Status, default=Status.PLACED)

    events = Events(
        create=["shop.jobs.follow_order"],
        update=[On("shop.jobs.signal_status", fields=["status"])],
    )

    def __str__(self):
        return f"Order {self.pk}"


class ExchangeRate(models.Model):
    currency = models.CharField(max_length=3, unique=True)
    per_euro = models.DecimalField(max_digits=8, decimal_places=4)

    def __str__(self):
        return self.currency
