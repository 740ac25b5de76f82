from django.contrib import admin

from django_jobs.admin import RecordJobsMixin
from tests.apps.backoffice.models import Customer, Invitation


@admin.register(Customer, Invitation)
class RecordAdmin(RecordJobsMixin, admin.ModelAdmin):
    pass
