from django.db import connection
from django_tenants.utils import get_public_schema_name, schema_context


class Tenant:
    """The context that docs/tenants.md gives."""

    scoped = True

    def capture(self):
        name = connection.schema_name
        return None if name == get_public_schema_name() else name

    def restore(self, name):
        return schema_context(name or get_public_schema_name())
