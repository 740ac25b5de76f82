"""Opens every page under the admin theme that is named as the argument, and prints the answers.

A theme must come before the admin in INSTALLED_APPS, and may replace its site as it loads, so it
needs a process of its own.
"""

import sys

import django
from django.conf import settings
from django.core.management import call_command
from django.urls import include, path

from tests import settings as usual

theme = sys.argv[1]
contrib = [app for app in usual.INSTALLED_APPS if not app.startswith("tests.")]
settings.configure(
    **{name: value for name, value in vars(usual).items() if name.isupper()}
    | {
        "INSTALLED_APPS": [theme, *contrib, "tests.apps.backoffice"],
        "DATABASES": {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        "ROOT_URLCONF": __name__,
    }
)
django.setup()
urlpatterns = [path("grappelli/", include("grappelli.urls"))] if theme == "grappelli" else []


def open_pages():
    from django.contrib.auth.models import User
    from django.test import Client

    from tests.admin import support
    from tests.apps.backoffice import jobs
    from tests.apps.backoffice.models import Customer

    urlpatterns.extend(support.urlpatterns)
    call_command("migrate", run_syncdb=True, verbosity=0)
    client = Client()
    client.force_login(User.objects.create_superuser("admin"))
    customer = Customer.objects.create(name="Ada")
    job = jobs.bill.enqueue(customer)
    for url in (
        *support.PAGES,
        support.page_of(job),
        support.ENQUEUE,
        f"{support.TYPES}?name={job.name}",
        f"{support.SCHEDULES}add/",
        f"/admin/backoffice/customer/{customer.pk}/change/",
    ):
        response = client.get(url)
        parts = (theme, "django_jobs/admin.css", "django_jobs/admin.js", 'id="dj-page"')
        print(url, response.status_code, all(part in response.text for part in parts))


open_pages()
