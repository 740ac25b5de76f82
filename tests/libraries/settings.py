"""A project with libraries that change Django's ORM, which the other tests must not meet.

pytest tests/libraries --ds tests.libraries.settings --db postgresql
"""

import os

from tests import settings as usual
from tests.support import free_port

globals().update({name: value for name, value in vars(usual).items() if name.isupper()})

LIBRARIES = ["cacheops", "cachalot", "djmoney", "polymorphic", "simple_history"]
INSTALLED_APPS = [
    "modeltranslation",
    *(app for app in usual.INSTALLED_APPS if not app.startswith("tests.")),
    *LIBRARIES,
    "tests.libraries.shop",
    "tests.libraries.orders",
]
DATABASES = {"default": usual.DATABASES["default"]}
LANGUAGES = [("en", "English"), ("de", "German")]
LANGUAGE_CODE = "en"

# Until conftest.py has started Redis, this is a port where nothing listens.
CACHEOPS_REDIS = os.environ.get("JOBS_TEST_REDIS") or f"redis://127.0.0.1:{free_port()}"
CACHEOPS_DEFAULTS = {"ops": "all", "timeout": 900}
CACHEOPS = {"django_jobs.*": {}, "shop.document": {}, "shop.invoice": {}}

CACHALOT_DATABASES = ["default"]
CACHALOT_ONLY_CACHABLE_TABLES = ["django_jobs_job", "shop_paper", "shop_receipt"]
# So a plain statement stands for another process, of which a cache in memory would not hear.
CACHALOT_INVALIDATE_RAW = False

if DATABASES["default"]["ENGINE"].endswith(("postgresql", "postgresql_backend")):
    DATABASES["default"]["ENGINE"] = "django_tenants.postgresql_backend"
    DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
    INSTALLED_APPS = ["django_tenants", *INSTALLED_APPS, "tests.libraries.customers"]
    TENANT_APPS = ["tests.libraries.orders"]
    SHARED_APPS = [app for app in INSTALLED_APPS if app not in TENANT_APPS]
    TENANT_MODEL = "customers.Customer"
    TENANT_DOMAIN_MODEL = "customers.Domain"
    DJANGO_JOBS = {"CONTEXTS": ["tests.libraries.customers.context.Tenant"]}
