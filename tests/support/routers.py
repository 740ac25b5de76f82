"""Routers for `DATABASE_ROUTERS`. Both aliases have every table, and share no rows."""


class LaggingReplica:
    """Reads go to "other", a replica that never catches up."""

    def db_for_read(self, model, **hints):
        return "other"

    def db_for_write(self, model, **hints):
        return "default"

    def allow_relation(self, first, second, **hints):
        return True


class QueueOnOther:
    def db_for_write(self, model, **hints):
        return "other" if model._meta.app_label == "django_jobs" else None

    db_for_read = db_for_write


class AppsOnOther:
    def db_for_write(self, model, **hints):
        return "other" if model.__module__.startswith("tests.") else None

    db_for_read = db_for_write
