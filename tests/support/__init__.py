from tests.support.mail import mail_settings
from tests.support.processes import ROOT, Process, free_port, wait_for
from tests.support.project import manage

__all__ = ["ROOT", "Process", "free_port", "mail_settings", "manage", "wait_for"]
