"""An app that gives a worker one `At`."""

from django_jobs import At, watch

watch("scheduled.Subscription", at=At("ends_at", "tests.apps.scheduled.handlers.expire"))
