"""The job that sends a stored message, and the backend through which it does so."""

import smtplib
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Self

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.mail.backends.base import BaseEmailBackend
from django.utils.module_loading import import_string

from django_jobs.api import conf
from django_jobs.api.current_job import current_job
from django_jobs.api.definitions import job
from django_jobs.exceptions import Fail
from django_jobs.mail import messages, storage
from django_jobs.utils.text import did_you_mean

# Django would wait for ever on a server that accepts the connection and never answers.
SMTP_TIMEOUT = 60
# A mailer keeps these while another backend, such as the console's, stands in for SMTP.
SMTP_OPTIONS = (
    *("host", "port", "username", "password", "timeout"),
    *("use_tls", "use_ssl", "ssl_keyfile", "ssl_certfile"),
)

# By recipient, the server's code and its text.
type Refusals = Mapping[str, tuple[int, bytes]]


class MailDeferred(Exception):
    """The mail was not accepted for now."""


@dataclass(frozen=True)
class Route:
    """How to build the backend that really sends."""

    # The entry of MAILERS that queued the message. Its OPTIONS are read anew, and never stored.
    alias: str | None
    # What the caller added, as `send_mail(auth_user=...)` does.
    options: dict[str, Any]

    @classmethod
    def of(cls, alias: str | None, options: dict[str, Any]) -> Self:
        configured = _configured_options(alias)
        added = {
            name: value
            for name, value in options.items()
            if value is not None and value != configured.get(name) and not name.startswith("_")
        }
        return cls(alias, added)

    def as_stored(self) -> dict[str, Any]:
        return asdict(self)

    def check(self) -> None:
        """Raise if the settings name no backend that could send."""
        self._resolve()

    def backend(self, **options: Any) -> BaseEmailBackend:
        backend_class, alias = self._resolve()
        options = {name: value for name, value in options.items() if value}
        options = _configured_options(alias) | self.options | options
        # As Django does it: a backend is not to refuse the options that only SMTP knows.
        ignored = {*self.options, *SMTP_OPTIONS, "fail_silently"}
        options |= {"alias": alias, "_ignore_unknown_kwargs": ignored}
        return backend_class(**options)

    def _resolve(self) -> tuple[type[BaseEmailBackend], str | None]:
        path, alias = conf.get().email_backend, self.alias
        if path in _mailers():
            alias = path
            path = _mailers()[alias].get("BACKEND", conf.Settings.email_backend)
        problem = 'DJANGO_JOBS["EMAIL_BACKEND"] must be the backend that really sends'
        try:
            backend_class = import_string(path)
        except ImportError as error:
            raise ImproperlyConfigured(f"{problem}. {error}.{_nearest(path)}") from error
        if not (isinstance(backend_class, type) and hasattr(backend_class, "send_messages")):
            raise ImproperlyConfigured(f"{problem}. {path} is no such class.{_nearest(path)}")
        if hasattr(backend_class, "direct_backend"):
            raise ImproperlyConfigured(f"{problem}, and not the one that queues.")
        return backend_class, alias


@job(name="django_jobs.mail.send", atomic=False, retry_on=(Exception,))
def send(to: list[str], subject: str) -> None:
    """Send the message that is stored with this job. The arguments are only there to be shown."""
    try:
        _send_stored(current_job().id or 0)
    except BaseException as error:
        # Error trackers report the variables of each frame, and these hold the body.
        cause: BaseException | None = error
        while cause:
            traceback.clear_frames(cause.__traceback__)
            cause = cause.__context__
        raise


# A worker finds this job whenever it is asked for it, by importing the package that its name gives.
send.loaded_at_startup = True


def _send_stored(job_id: int) -> None:
    if not (data := storage.load(job_id)):
        # An earlier attempt sent it, and its worker was lost before it could say so.
        return
    message, route = messages.loads(data)
    try:
        backend = Route(**route).backend()
    except (ImproperlyConfigured, TypeError, ValueError) as error:
        raise Fail(f"The mail settings are not valid: {error}") from error
    if getattr(backend, "timeout", 0) is None:
        backend.timeout = SMTP_TIMEOUT  # type: ignore[attr-defined]
    try:
        backend.open()
        if refusals := _deliver(backend, message):
            storage.replace(job_id, messages.with_remaining(data, list(refusals)))
            raise _refused(refusals)
        storage.delete(job_id)
    except smtplib.SMTPResponseException as error:
        if _is_permanent(error.smtp_code):
            reply = _reply(error.smtp_code, error.smtp_error)
            raise Fail(f"The mail server refused the message: {reply}") from error
        raise
    finally:
        # A server that fails at QUIT has still accepted the message, which must not be sent again.
        with suppress(OSError):
            backend.close()


def _deliver(backend: BaseEmailBackend, message: messages.StoredMessage) -> Refusals:
    """Returns the recipients that were refused while others were accepted."""
    refusals: dict[str, tuple[int, bytes]] = {}
    smtp: Any = getattr(backend, "connection", None)
    if is_smtp := hasattr(smtp, "sendmail"):
        # Django's backend discards these, which is what `sendmail` returns.
        sendmail = smtp.sendmail
        vars(smtp)["sendmail"] = lambda *args, **kwargs: refusals.update(sendmail(*args, **kwargs))
    try:
        count = backend.send_messages([message])
    except smtplib.SMTPRecipientsRefused as error:
        raise _refused(error.recipients) from None
    except ValueError as error:
        if not is_smtp or isinstance(error, OSError):
            raise
        raise Fail(f"The message cannot be sent as it is: {error}") from error
    if count == 0:
        raise MailDeferred(f"{type(backend).__module__} did not send the message.")
    return refusals


def _refused(refusals: Refusals) -> Exception:
    replies = "; ".join(f"{address}: {_reply(*reply)}" for address, reply in refusals.items())
    if all(_is_permanent(code) for code, _ in refusals.values()):
        return Fail(f"The mail server refused {replies}")
    return MailDeferred(f"The mail server refused {replies}")


def _is_permanent(code: int) -> bool:
    return 500 <= code < 600


def _reply(code: int, text: bytes | str) -> str:
    return f"{code} {text.decode(errors='replace') if isinstance(text, bytes) else text}"


def _nearest(path: str) -> str:
    names = ("smtp", "console", "filebased", "locmem", "dummy")
    paths = {name: f"django.core.mail.backends.{name}.EmailBackend" for name in names}
    return did_you_mean(paths.get(path.lower(), path), [*paths.values(), *_mailers()])


def _mailers() -> dict[str, dict[str, Any]]:
    return getattr(settings, "MAILERS", {})


def _configured_options(alias: str | None) -> dict[str, Any]:
    return dict(_mailers().get(alias or "", {}).get("OPTIONS", {}))
