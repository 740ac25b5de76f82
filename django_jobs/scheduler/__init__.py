"""Schedules, in code and stored, and the maintenance tasks that share their rows."""


def install() -> None:
    """Give the models and the engine, which cannot import this package, their parts of it."""
    # These need our tables, and users import this package before Django has loaded those.
    from django_jobs.engine import failures, start_guards
    from django_jobs.models import schedules
    from django_jobs.scheduler import controls, runs, stored

    schedules.register(schedules.Operations(stored.store, controls.pause, controls.resume))
    start_guards.register("scheduled_for", runs.cancel_if_misplaced)
    failures.register(runs.pause_orphans)
