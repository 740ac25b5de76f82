from django.contrib import admin

from django_jobs.admin import RecordJobsMixin
from tests.libraries.orders.models import Order


@admin.register(Order)
class OrderAdmin(RecordJobsMixin, admin.ModelAdmin):
    pass
