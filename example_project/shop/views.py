from django.contrib import messages
from django.db import transaction
from django.forms import modelform_factory
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST
from outbox.models import Mail

from django_jobs.admin import is_resent
from django_jobs.models import Job
from shop import jobs
from shop.models import ExchangeRate, Lead, Order, Product

LeadForm = modelform_factory(Lead, fields=["name", "email", "company", "vat_number"])


def home(request):
    form = LeadForm(request.POST or None, label_suffix="")
    if form.is_valid():
        with transaction.atomic():
            if not is_resent(request):  # As after a double click.
                form.save()  # `Lead.events` enqueues the confirmation in the same transaction.
        messages.success(request, "Thank you. A worker is sending your confirmation.")
        return redirect(f"{reverse('home')}#top")
    products = Product.objects.all()
    for word in request.GET.get("q", "").casefold().split()[:10]:
        products = products.filter(keywords__contains=word)
    context = {"form": form, "products": products, "rates": ExchangeRate.objects.all()}
    return render(request, "shop/home.html", context)


@require_POST
def order(request, product_id):
    product = get_object_or_404(Product, pk=product_id)
    with transaction.atomic():
        if is_resent(request):
            messages.success(request, "Your order is placed.")
            return redirect("home")
        placed = Order.objects.create(product=product, email="you@example.com", total=product.price)
        jobs.fulfil(placed)
    messages.success(request, f"{placed} is placed. Its invoice will fail once, then succeed.")
    return redirect("home")


def activity(request):
    latest = Job.objects.filter(name__startswith="shop.").order_by("-id")
    context = {
        "jobs": latest[:8],
        "failed": latest.filter(state="failed")[:3],
        "mails": Mail.objects.all()[:4],
    }
    return render(request, "shop/activity.html", context)
