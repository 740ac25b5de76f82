"""One module for each queue, all with the same five names.

enqueue(kind, value)        one job of `app.work.ALL`
enqueue_many(kind, values)  by the queue's fastest way
is_empty()                  whether every outcome is recorded
WORKERS                     settings to try, each the commands for two worker processes
SIZE                        jobs in a drain, enough for a few seconds
"""

import sys

PYTHON = [sys.executable, "-m"]
MANAGE = [*PYTHON, "django"]
