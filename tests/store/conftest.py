from tests.concurrency.support import later, ran  # noqa: F401
