from datetime import timedelta

from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.management.base import BaseCommand
from django.db import transaction
from django.utils import timezone

from django_jobs.models import Schedule
from shop import jobs
from shop.models import Lead, Order, Product

PRODUCTS = [
    ("Morning Ferry", "Brazil", "Hazelnut, milk chocolate", "9.50"),
    ("High Terrace", "Ethiopia", "Jasmine, peach, black tea", "13.00"),
    ("Red Earth", "Kenya", "Blackcurrant, grapefruit", "14.50"),
    ("Cloud Forest", "Colombia", "Caramel, red apple", "11.00"),
    ("Night Shift", "Sumatra", "Cedar, dark cocoa", "10.50"),
    ("Slow Sunday", "Peru, decaf", "Honey, almond", "10.00"),
]
LEADS = [
    ("Ada", "ada@example.com", "Corner Bakery", "NL000000001B01"),
    ("Ben", "ben@example.com", "Harbour Hotel", ""),
    ("Cleo", "cleo@example.com", "Station Kiosk", "NL000000002B01"),
]


class Command(BaseCommand):
    help = "Fill an empty shop, and leave the worker something to do."

    @transaction.atomic
    def handle(self, *args, **options):
        if User.objects.exists():
            return
        User.objects.create_superuser("admin", password="admin")
        call_command("refresh_rates")
        products = Product.objects.bulk_create(
            Product(name=name, origin=origin, notes=notes, price=price)
            for name, origin, notes, price in PRODUCTS
        )
        Lead.objects.bulk_create(
            Lead(name=name, email=email, company=company, vat_number=vat_number)
            for name, email, company, vat_number in LEADS
        )
        # Ben gave no VAT number, so his account is the job that fails for good.
        Lead.objects.filter(name__in=["Ada", "Ben"]).update(status=Lead.Status.WON)
        Lead.objects.filter(name="Cleo").update(follow_up_at=timezone.now() + timedelta(minutes=2))
        Schedule.objects.set("report-leads", jobs.send_leads_report, cron="0 8 * * mon")
        for product, (_, email, *_) in zip(products, LEADS, strict=False):
            jobs.fulfil(Order.objects.create(product=product, email=email, total=product.price))
        jobs.sync_catalogue(products)
        jobs.send_sales_report.using(run_after=timedelta(hours=1)).enqueue()
