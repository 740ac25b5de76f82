import logging
import signal
import time
from argparse import ArgumentParser
from contextlib import suppress
from typing import Any

from django_jobs import alerts
from django_jobs.engine.untraced import untraced
from django_jobs.management.startup import LongRunningCommand, chosen_verbosity, require_database
from django_jobs.scheduler.maintenance import MaintenanceService
from django_jobs.scheduler.service import Scheduler
from django_jobs.worker import logs, promoter

logger = logging.getLogger("django_jobs")


class Command(LongRunningCommand):
    help = "Run schedules, housekeeping and alerts, and no jobs."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--once", action="store_true", help="Do one round, for system cron.")

    @untraced()
    def handle(self, *args: Any, **options: Any) -> None:
        logs.configure(chosen_verbosity(options))
        require_database(wait=not options["once"])
        if options["once"]:
            _run_once()
        else:
            _run_until_stopped()


def _run_once() -> None:
    try:
        Scheduler().run_round()
        while promoter.promote_some():
            pass
        MaintenanceService().run_round()
    finally:
        alerts.send_last()


def _run_until_stopped() -> None:
    scheduler, alerter = Scheduler(), alerts.AlertService()
    services = [scheduler, MaintenanceService(), promoter.Promoter(), alerter]
    alerts.warn_if_unheard()
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        for service in services:
            service.start()
        logger.info("The scheduler runs %s.", ", ".join([*scheduler.schedules, "housekeeping"]))
        while True:
            time.sleep(60)
    signal.signal(signal.SIGTERM, usual)
    for service in services:
        service.stop()
    alerts.send_last(alerter, look=False, patience=2)
    for service in services:
        if service.is_alive():
            service.join(1)
