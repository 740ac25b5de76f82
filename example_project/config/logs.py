import logging


class OneLineFormatter(logging.Formatter):
    """Leaves out tracebacks, which each job's page in the admin has."""

    def format(self, record):
        return f"{self.formatTime(record, '%H:%M:%S')} {record.getMessage()}"
