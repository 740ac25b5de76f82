from django.contrib import admin

from django_jobs.admin import RecordJobsMixin, is_resent
from shop import jobs
from shop.models import ExchangeRate, Lead, Order, Product

admin.site.site_header = admin.site.site_title = "Quayside Coffee"


@admin.register(Lead)
class LeadAdmin(RecordJobsMixin, admin.ModelAdmin):
    list_display = ["company", "name", "email", "vat_number", "status", "follow_up_at"]
    list_filter = ["status"]


@admin.register(Order)
class OrderAdmin(RecordJobsMixin, admin.ModelAdmin):
    list_display = ["__str__", "product", "email", "total", "payment", "invoice", "status"]
    actions = ["ship"]

    @admin.action(description="Mark as shipped", permissions=["change"])
    def ship(self, request, queryset):
        queryset.update(status=Order.Status.SHIPPED)  # Its events signal each order's workflow.
        self.message_user(request, "They are shipped, and their workflows go on.")


@admin.register(Product)
class ProductAdmin(RecordJobsMixin, admin.ModelAdmin):
    list_display = ["name", "origin", "price", "synced_at"]
    actions = ["sync"]

    @admin.action(description="Publish to the marketplace", permissions=["change"])
    def sync(self, request, queryset):
        if not is_resent(request):
            jobs.sync_catalogue(queryset)
        self.message_user(request, "A batch is publishing them, one a second.")


@admin.register(ExchangeRate)
class ExchangeRateAdmin(admin.ModelAdmin):
    list_display = ["currency", "per_euro"]
