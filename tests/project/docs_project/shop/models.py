"""The models that the docs take for granted. A page's own class of the same name replaces one."""

from django.db import models


class Lead(models.Model):
    name = models.CharField(max_length=100)
    email = models.EmailField()
    status = models.CharField(max_length=20, default="new")
    tenant_id = models.IntegerField(default=1)


class Order(models.Model):
    email = models.EmailField()
    total = models.DecimalField(max_digits=10, decimal_places=2, default=10)
    status = models.CharField(max_length=20, default="new")
    lead = models.ForeignKey("Lead", models.SET_NULL, null=True)


class Tag(models.Model):
    name = models.CharField(max_length=100)


class Product(models.Model):
    name = models.CharField(max_length=100)
    price = models.DecimalField(max_digits=10, decimal_places=2, default=10)
    stock = models.IntegerField(default=0)
    tags = models.ManyToManyField("Tag")
