from tests.concurrency.support import later, ran  # noqa: F401
from tests.workflows.support import _forget_bodies  # noqa: F401
