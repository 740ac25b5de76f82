"""Stand-ins for the outside world, as slow and as fussy as the real thing."""

import hashlib
import random
import time


class RejectedError(Exception):
    """The other side said no, so trying again will not help."""


def charge_card(amount, idempotency_key):
    time.sleep(0.3)
    return f"pay_{hashlib.sha256(idempotency_key.encode()).hexdigest()[:12]}"


def render_invoice(order, attempt):
    time.sleep(0.3)
    if attempt == 1:
        raise ConnectionError("The PDF service is still waking up")
    return f"INV-{order.pk:05}"


def book_courier(order_id):
    time.sleep(0.3)
    return f"Tracking number QC{order_id:06}"


def open_trade_account(company, vat_number):
    if not vat_number:
        raise RejectedError(f"{company} has no VAT number. Add it to the lead, then retry.")
    return f"Account opened for {company}"


def publish(product):
    time.sleep(0.1)


def fetch_rates():
    usual = {"GBP": 0.86, "USD": 1.12}
    return {code: f"{rate * random.uniform(0.99, 1.01):.4f}" for code, rate in usual.items()}
