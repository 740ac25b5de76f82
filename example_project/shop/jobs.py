from datetime import timedelta

from django.core.mail import send_mail
from django.db.models import Sum
from django.utils import timezone

from django_jobs import Event, Limit, batch, chain, current_job, job
from django_jobs.models import Job
from shop import services
from shop.models import Lead, Order, Product

STAFF = ["team@example.com"]

# Leads: `Lead.events` enqueues these.


@job
def send_confirmation(event: Event) -> None:
    body = f"Hello {event.data['name']},\n\nWe will send samples to {event.data['company']} today."
    send_mail("Thank you for your enquiry", body, None, [event.data["email"]])


@job(give_up_on=(services.RejectedError,))
def open_account(event: Event) -> str | None:
    """Fails for good without a VAT number. It reads the lead afresh, so a retry sees the fix."""
    if lead := event.instance:
        return services.open_trade_account(lead.company, lead.vat_number)
    return None


@job
def remind_to_follow_up(event: Event) -> None:
    body = f"{event.data['name']} has not decided yet. Write to {event.data['email']}."
    send_mail(f"Follow up with {event.data['company']}", body, None, STAFF)


# Orders: a chain, in which each job waits for the one before it.


def fulfil(order: Order) -> None:
    chain(
        charge.prepare(order), build_invoice.prepare(order), send_receipt.prepare(order)
    ).enqueue()


@job(queue_name="payments", priority=10)
def charge(order: Order) -> None:
    order.payment = services.charge_card(order.total, current_job().idempotency_key)
    order.save(update_fields=["payment"])


@job(backoff=3)
def build_invoice(order: Order) -> str:
    """Fails once, then succeeds."""
    order.invoice = services.render_invoice(order, current_job().attempt)
    order.save(update_fields=["invoice"])
    return order.invoice


@job
def send_receipt(order: Order) -> None:
    body = f"We received €{order.total} for one bag of {order.product}."
    send_mail(f"Your receipt {order.invoice}", body, None, [order.email])


# After the sale: a workflow, which `Order.events` starts and drives.


@job
def follow_order(event: Event) -> None:
    """Waits for days, with no worker. Its page in the admin shows how far it has come."""
    run, email = current_job(), event.data["email"]
    try:
        run.wait_for("shipped", timeout=timedelta(days=2))
    except TimeoutError:
        run.step("chase", send_mail, f"Order {event.pk} is late", "Please ship it.", None, STAFF)
        run.wait_for("shipped")
    tracking = run.call("book courier", book_courier.prepare(event.pk))
    run.step("tell", send_mail, f"Order {event.pk} is on its way", tracking, None, [email])
    run.sleep("time to taste", timedelta(days=7))
    run.step("ask", send_mail, f"How was order {event.pk}?", "Tell us.", None, [email])


@job(atomic=True)
def signal_status(event: Event) -> None:
    workflows = Job.objects.about(Order, event.pk).filter(name=follow_order.name)
    # A signal would pass over one that has failed, say because the mail server was down.
    workflows.filter(state="failed").retry()
    workflows.signal(event.data["status"])


@job
def book_courier(order_id: int) -> str:
    return services.book_courier(order_id)


# The catalogue: a debounced job, and a batch under a rate limit.


@job(debounce=3)
def reindex(event: Event) -> None:
    if product := event.instance:
        product.keywords = f"{product.name} {product.origin} {product.notes}".casefold()
        product.save(update_fields=["keywords"])


def sync_catalogue(products) -> None:
    calls = (sync_product.prepare(product) for product in products)
    batch(calls, name="Catalogue sync", then=report_sync.prepare()).enqueue()


@job(queue_name="catalogue", limit=Limit("marketplace", rate="1/s"))
def sync_product(product: Product) -> None:
    services.publish(product)
    product.synced_at = timezone.now()
    product.save(update_fields=["synced_at"])


@job
def report_sync() -> None:
    send_mail("Catalogue synced", f"Products published: {current_job().batch.done}.", None, STAFF)


# Scheduled in schedules.py.


@job
def send_sales_report() -> None:
    orders = Order.objects.filter(placed_at__gte=timezone.now() - timedelta(days=1))
    total = orders.aggregate(total=Sum("total", default=0))["total"]
    send_mail("Sales in the last day", f"{orders.count()} orders, €{total:.2f}.", None, STAFF)


# A stored schedule: `seed` sets it, and staff change its time in the admin.


@job
def send_leads_report(status: str = "new") -> None:
    companies = Lead.objects.filter(status=status).values_list("company", flat=True)
    send_mail(f"Leads that are {status}", "\n".join(companies) or "None.", None, STAFF)
