"""The Redis driver: one channel that carries queue names. It stores nothing in Redis."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

from django.conf import settings

from django_jobs.api import conf
from django_jobs.db.connection import current, is_dedicated
from django_jobs.drivers.base import POLL, Driver, Listener, ListeningThread
from django_jobs.drivers.sender import RETRY_AFTER, BrokerError, Sender, complain, setting_up

TIMEOUT = 2
# A job whose notification was lost must still start within 30 s.
SWEEP = 20


class RedisDriver(Driver):
    def __init__(self) -> None:
        super().__init__()
        self.alias = conf.get().redis_cache
        self.cache: dict[str, Any] = settings.CACHES.get(self.alias, {})
        self.sender = Sender(self.publish)

    def notify(self, queue_name: str, count: int) -> None:
        if self.may_notify(queue_name):
            self.sender.put(queue_name, 0)
            if not is_dedicated(current()):
                # A caller that went on computing would keep the GIL from the sender for some ms.
                self.sender.flush(0.02)

    def listener(self, queue_names: Sequence[str], wake: Callable[[], None]) -> Listener:
        return RedisListener(queue_names, wake, self)

    def close(self) -> None:
        self.sender.close(1)
        if "client" in vars(self):
            self.client.connection_pool.disconnect()

    @cached_property
    def client(self) -> Any:
        with setting_up:
            from django_redis.pool import get_connection_factory

        # A pool of our own: django-redis shares one per URL, with the cache's timeouts or none.
        options = dict(self.cache.get("OPTIONS", {}))
        options["CONNECTION_POOL_KWARGS"] = options.get("CONNECTION_POOL_KWARGS", {}) | {
            "socket_timeout": TIMEOUT,
            "socket_connect_timeout": TIMEOUT,
            "decode_responses": True,
        }
        location = self.cache["LOCATION"]
        primary = (location.split(",") if isinstance(location, str) else location)[0]
        factory = get_connection_factory(options=options)
        pool = factory.get_connection_pool(factory.make_connection_params(primary))
        return factory.redis_client_cls(connection_pool=pool, **factory.redis_client_cls_kwargs)

    @cached_property
    def channel(self) -> str:
        # Channels are server-wide, so this names what keeps two projects' keys apart.
        number = self.client.connection_pool.connection_kwargs.get("db") or 0
        return f"django_jobs:{number}:{self.cache.get('KEY_PREFIX', '')}"

    def publish(self, queue_name: str, count: int) -> int:
        with self.errors():
            self.client.publish(self.channel, queue_name)
        return 0

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # Not the library's text: for a malformed URL or an old server it quotes the password.
            reason = getattr(error.__context__, "strerror", None) or type(error).__name__
            raise BrokerError(f'Redis at CACHES["{self.alias}"] fails: {reason}.') from None


class RedisListener(ListeningThread):
    patience = POLL

    def __init__(
        self, queue_names: Sequence[str], wake: Callable[[], None], driver: RedisDriver
    ) -> None:
        super().__init__(queue_names, wake)
        self.driver = driver

    def step(self) -> float:
        try:
            with self.driver.errors(), closing(self.driver.client.pubsub()) as subscription:
                self._listen(subscription)
        except BrokerError as error:
            complain(error)
        self.patience = POLL
        self.wake()
        return RETRY_AFTER

    def _listen(self, subscription: Any) -> None:
        has_asked = False
        subscription.subscribe(self.driver.channel)
        while not self.stopping:
            message = subscription.get_message(timeout=TIMEOUT)
            if message is None and has_asked:
                raise TimeoutError
            if message is None:
                # Subscribing again is answered, which tells a quiet server from a silent one.
                subscription.subscribe(self.driver.channel)
            elif message["type"] == "message":
                if self.serves(message["data"]):
                    self.wake()
            elif not (has_asked and self.patience == SWEEP):
                # A new connection has missed whatever was said before it.
                self.patience = SWEEP
                self.wake()
            has_asked = message is None
