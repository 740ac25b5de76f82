from django.core.management.base import BaseCommand

from shop import services
from shop.models import ExchangeRate


class Command(BaseCommand):
    help = "Fetch the latest exchange rates."

    def handle(self, *args, **options):
        rates = [
            ExchangeRate(currency=currency, per_euro=per_euro)
            for currency, per_euro in services.fetch_rates().items()
        ]
        ExchangeRate.objects.bulk_create(
            rates, update_conflicts=True, unique_fields=["currency"], update_fields=["per_euro"]
        )
        self.stdout.write(f"Refreshed {len(rates)} exchange rates.")
