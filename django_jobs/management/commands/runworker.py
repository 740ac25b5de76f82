from __future__ import annotations

import logging
import os
from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError
from django.db import connections

from django_jobs import alerts
from django_jobs.api import conf
from django_jobs.db import connection
from django_jobs.drivers import sync
from django_jobs.management import arguments
from django_jobs.management.startup import LongRunningCommand, require_database
from django_jobs.scheduler.maintenance import MaintenanceService
from django_jobs.scheduler.service import Scheduler
from django_jobs.worker import logs, restart
from django_jobs.worker.child.bootstrap import Setup
from django_jobs.worker.supervisor import Plan, Supervisor

logger = logging.getLogger("django_jobs")


class Command(LongRunningCommand):
    help = "Run jobs, schedules and housekeeping."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add, count, duration = parser.add_argument, arguments.count, arguments.duration
        add(
            "--queue",
            action="extend",
            type=arguments.queue_names,
            help="Queues to serve, in strict order, like urgent,default. Default: all of them.",
        )
        add("--processes", type=count, help="Child processes. Default: the CPUs, from 2 to 4.")
        add("--threads", type=count, default=1, help="Jobs at once in each process. Default: 1.")
        add("--burst", action="store_true", help="Run all that is due, and exit.")
        add("--max-jobs", type=count, help="Exit after this many jobs.")
        add("--max-time", type=duration, help="Exit after this long, once the jobs have finished.")
        add("--max-memory", type=arguments.size, help="Replace a process above this many MB.")
        add("--max-attempts", type=count, help="For jobs that do not set max_attempts.")
        add("--timeout", type=duration, help="For jobs that do not set timeout. 0 means none.")
        add("--grace", type=duration, default=25, help="Time to finish after SIGTERM. Default: 25.")
        add("--reload", action="store_true", help="Restart when the code changes.")
        add("--no-scheduler", action="store_true", help="Run no schedules or housekeeping.")

    def handle(self, *args: Any, **options: Any) -> None:
        logs.configure(options["verbosity"])
        plan, setup = _plan(options), _setup(options)
        require_database(wait=not plan.burst)
        supervisor = _supervisor(plan, setup, with_scheduler=not options["no_scheduler"])
        if options["reload"]:
            restart.watch_files(lambda: setattr(supervisor, "must_restart", True))
        logger.info(
            "Worker %s serves %s, with %s of %s.",
            supervisor.worker.name,
            ", ".join(plan.queues) or "all queues",
            "1 process" if plan.processes == 1 else f"{plan.processes} processes",
            "1 thread" if plan.threads == 1 else f"{plan.threads} threads",
        )
        alerts.warn_if_unheard()
        # Not one of the services, which stop while the last jobs may still run and fail.
        alerter = alerts.AlertService()
        alerter.start()
        try:
            supervisor.run()
        finally:
            look = plan.burst and not options["no_scheduler"]
            final, patience = (True, 2) if supervisor.signals else (plan.burst, 30)
            alerts.send_last(alerter, look=look, final=final, patience=patience)
            conf.use_flags({})
        if plan.burst and supervisor.pool.failed_starts >= plan.processes:
            raise CommandError("The worker's processes cannot load the project. See above for why.")
        if supervisor.must_restart:
            restart.restart()


def _supervisor(plan: Plan, setup: Setup, with_scheduler: bool) -> Supervisor:
    if not (with_scheduler and plan.burst):
        return Supervisor(
            plan, setup, [Scheduler(), MaintenanceService()] if with_scheduler else []
        )
    scheduler = Scheduler()
    # Jobs belong in the child processes, on the sync driver too.
    with sync.held_back():
        scheduler.run_round()
        MaintenanceService().run_round()
    supervisor = Supervisor(plan, setup)
    # catch_up="all" enqueues each missed run only once the one before it has ended.
    supervisor.claimer.refill = scheduler.run_round
    return supervisor


def _plan(options: dict[str, Any]) -> Plan:
    queues = options["queue"] or []
    # call_command() passes its keywords through as they are.
    queues = (
        arguments.queue_names(queues if isinstance(queues, str) else ",".join(queues))
        if queues
        else []
    )
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return Plan(
        queues=list(dict.fromkeys(queues)),
        processes=options["processes"] or min(max(cpus or 0, 2), 4),
        **{
            name: options[name]
            for name in ("threads", "burst", "max_jobs", "max_time", "max_memory", "grace")
        },
    )


def _setup(options: dict[str, Any]) -> Setup:
    flags = {
        name: options[name] or None
        for name in ("max_attempts", "timeout")
        if options[name] is not None
    }
    try:
        conf.use_flags(flags)
    except ValueError as error:
        raise CommandError(error) from None
    if connection.is_in_memory(connection.current()):
        raise CommandError(
            "A worker's processes cannot share an in-memory SQLite database. "
            "In tests, use django_jobs.testing.run_jobs()."
        )
    names = {db.alias: db.settings_dict["NAME"] for db in connections.all()}
    return Setup(flags, options["verbosity"], names)
