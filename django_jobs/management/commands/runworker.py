import logging
import os
import signal
import sys
from argparse import ArgumentParser
from contextlib import closing
from dataclasses import replace
from typing import Any

from django.core.management import CommandError
from django.db import connections

from django_jobs import alerts
from django_jobs.api import conf
from django_jobs.db import connection, sessions
from django_jobs.drivers import sync
from django_jobs.engine.untraced import untraced
from django_jobs.management import arguments
from django_jobs.management.startup import LongRunningCommand, chosen_verbosity, require_database
from django_jobs.models.workers import WorkerState
from django_jobs.scheduler.maintenance import MaintenanceService
from django_jobs.scheduler.service import Scheduler
from django_jobs.worker import logs, reloader, restart
from django_jobs.worker.child import bootstrap
from django_jobs.worker.plan import Plan
from django_jobs.worker.signals import Signals
from django_jobs.worker.status import Status, StatusFile
from django_jobs.worker.supervisor import Supervisor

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
        add("--max-jobs-per-child", type=count, help="Replace a process after this many jobs.")
        add("--max-attempts", type=count, help="For jobs that do not set max_attempts.")
        add("--timeout", type=duration, help="For jobs that do not set timeout. 0 means none.")
        add("--grace", type=duration, default=25, help="Time to finish after SIGTERM. Default: 25.")
        add("--reload", action="store_true", help="Restart when the code changes.")
        add("--no-scheduler", action="store_true", help="Run no schedules or housekeeping.")

    def execute(self, *args: Any, **options: Any) -> Any:
        # A worker's children run this same command. They need none of what follows.
        bootstrap.serve_if_child()
        return super().execute(*args, **options)

    @untraced()
    def handle(self, *args: Any, **options: Any) -> None:
        # Another command may call this method directly, and its child must not start a worker.
        bootstrap.serve_if_child()
        plan, signals = _plan(options), Signals()
        logs.configure(plan.verbosity)
        succession = restart.succession(signals, plan)
        if succession.is_stand_in:
            plan = replace(plan, max_time=None)
        with logs.in_background() as log, closing(StatusFile()) as status_file:
            _await_database(plan, status_file)
            maintenance = None if options["no_scheduler"] else MaintenanceService()
            supervisor = _supervisor(plan, signals, succession, status_file, maintenance)
            if options["reload"]:
                reloader.watch_files(supervisor.request_restart)
            with signals.caught():
                _work(supervisor, with_scheduler=not options["no_scheduler"])
                if maintenance:
                    with sync.held_back():
                        maintenance.finish_round(is_stopping=lambda: bool(signals.count))
                status_file.close()
                status = succession.finish()
                if not log.flush(patience=1 if signals.count else 60):
                    # Python's own exit would wait for the handler that is stuck.
                    os._exit(status or bool(supervisor.failure))
        if supervisor.failure:
            raise CommandError(supervisor.failure)
        if status is not None:
            sys.exit(status)


def _await_database(plan: Plan, status_file: StatusFile) -> None:
    # A container's first process is only sent the signals that it has a handler for.
    usual = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        require_database(
            wait=not plan.burst,
            on_wait=lambda why: status_file.write(Status(WorkerState.STUCK, why, True)),
        )
    finally:
        signal.signal(signal.SIGTERM, usual)


def _work(supervisor: Supervisor, with_scheduler: bool) -> None:
    plan = supervisor.plan
    logger.info(
        "Worker %s serves %s, with %s of %s.",
        supervisor.worker.name,
        ", ".join(plan.queues) or "all queues",
        "1 process" if plan.processes == 1 else f"{plan.processes} processes",
        "1 thread" if plan.threads == 1 else f"{plan.threads} threads",
    )
    alerts.warn_if_unheard()
    with sessions.shared(supervisor.connections):
        # Not one of the supervisor's services, which stop while the last jobs may still fail.
        alerter = alerts.AlertService()
        alerter.start()
        try:
            supervisor.run()
        finally:
            is_final = bool(supervisor.signals.count)
            look = plan.burst and with_scheduler
            alerts.send_last(alerter, look=look, final=is_final, patience=2 if is_final else 30)
            conf.use_flags({})


def _supervisor(
    plan: Plan,
    signals: Signals,
    succession: restart.Succession,
    status_file: StatusFile,
    maintenance: MaintenanceService | None,
) -> Supervisor:
    if not (maintenance and plan.burst):
        services = [Scheduler(), maintenance] if maintenance else []
        return Supervisor(plan, signals, succession, status_file, services)
    scheduler = Scheduler()
    # Jobs belong in the child processes, on the sync driver too.
    with sync.held_back():
        scheduler.run_round()
        maintenance.run_round(before_jobs=True)
    if not connection.current().in_atomic_block:
        connection.current().close()
    # catch_up="all" enqueues each missed run only once the one before it has ended.
    return Supervisor(plan, signals, succession, status_file, refill=scheduler.run_round)


def _plan(options: dict[str, Any]) -> Plan:
    if connection.is_in_memory(connection.current()):
        raise CommandError(
            "A worker's processes cannot share an in-memory SQLite database. "
            "In tests, use django_jobs.testing.run_jobs()."
        )
    # call_command() passes its keywords through as they are, so this may be one string.
    queues = options["queue"] or ""
    queues = queues if isinstance(queues, str) else ",".join(queues)
    limits = ("max_jobs", "max_jobs_per_child", "max_time", "max_memory", "grace")
    return Plan(
        queues=list(dict.fromkeys(arguments.queue_names(queues))) if queues else [],
        processes=options["processes"] or min(max(os.process_cpu_count() or 0, 2), 4),
        flags=_use_flags(options),
        verbosity=chosen_verbosity(options),
        database_names={db.alias: db.settings_dict["NAME"] for db in connections.all()},
        **{name: options[name] for name in ("threads", "burst", *limits)},
    )


def _use_flags(options: dict[str, Any]) -> dict[str, Any]:
    given = [name for name in ("max_attempts", "timeout") if options[name] is not None]
    flags = {name: options[name] or None for name in given}
    try:
        conf.use_flags(flags)
    except ValueError as error:
        raise CommandError(error) from None
    return flags
