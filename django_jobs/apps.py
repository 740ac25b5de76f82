from django.apps import AppConfig
from django.db.models.signals import post_migrate
from django.utils.translation import gettext_lazy as _


class JobsConfig(AppConfig):
    name = "django_jobs"
    verbose_name = _("Jobs")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from django_jobs import alerts, backend, checks, contrib, drivers, events, scheduler  # noqa: F401
        from django_jobs.api import conf, discovery, layout
        from django_jobs.concurrency import holds  # noqa: F401
        from django_jobs.engine import rekeying
        from django_jobs.events import declarations
        from django_jobs.housekeeping import tasks
        from django_jobs.store import wakeups

        wakeups.register(drivers.notify)
        post_migrate.connect(rekeying.after_migrate, self)
        events.install()
        scheduler.install()
        tasks.register()
        discovery.import_declarations()
        declarations.changed.connect(layout.note_declaration)
        contrib.install()
        # From here on, bad settings raise.
        conf.get.cache_clear()
