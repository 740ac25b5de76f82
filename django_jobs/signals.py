"""Signals for the project to connect to."""

from django.dispatch import Signal

# Sent with `job`, at least once, after a job has failed for good. The sender is the Job model.
job_failed = Signal()

# Internal. Jobs have run in their caller, where no worker will come to deliver their alerts.
ran_inline = Signal()
# Internal. Carries `Limit.hold()` to the code that can store it.
hold_requested = Signal()
