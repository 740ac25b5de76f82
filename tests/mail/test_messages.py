"""A queued message arrives as the same message does when it is sent directly."""

import random
import re
from email.message import MIMEPart
from email.mime.image import MIMEImage

import pytest
from django.core import mail
from django.core.mail import EmailMessage, EmailMultiAlternatives
from django.utils.translation import gettext_lazy

from django_jobs import PayloadError
from django_jobs.mail import messages
from django_jobs.models import Job
from django_jobs.testing import run_jobs

pytestmark = pytest.mark.django_db


def with_everything():
    message = EmailMultiAlternatives(
        "Grüße, 雪 " * 20,
        "Zeile eins\n.\nFrom here\n" + "x" * 2000,
        "Zoë <shop@example.com>",
        ["Ada Lovelace <ada@example.com>", "jo@bücher.example"],
        cc=["cc@example.com"],
        bcc=["hidden@example.com"],
        reply_to=["help@example.com"],
        headers={"List-Unsubscribe": "<https://shop.example/u>", "From": "Shop <no@example.com>"},
    )
    message.attach_alternative("<b>Grüße</b>", "text/html")
    message.attach("données.csv", "é,1\n", "text/csv")
    message.attach("all.bin", bytes(range(256)))
    return message


def with_an_inline_image():
    part = MIMEPart()
    part.set_content(b"\x89PNG\r\n", "image", "png", disposition="inline", cid="<logo>")
    message = EmailMessage("Logo", '<img src="cid:logo">', to=["a@example.com"], attachments=[part])
    message.content_subtype = "html"
    return message


def with_a_forwarded_mail():
    headers = {"Date": "Sat, 02 Jan 2027 10:00:00 +0000", "Message-ID": "<inner@example.com>"}
    inner = EmailMessage("Inner", "Text", to=["b@example.com"], headers=headers)
    return EmailMessage(
        "Fwd", "", to=["a@example.com"], attachments=[("m.eml", inner, "message/rfc822")]
    )


def lazy_and_in_latin_1():
    message = EmailMessage(gettext_lazy("Home"), "Grüße", bcc=["a@example.com"])
    message.encoding = "iso-8859-1"
    return message


class Signed(EmailMessage):
    content_subtype = "html"

    def message(self, **options):
        mime = super().message(**options)
        mime["X-Signature"] = self.signer()
        return mime


def of_a_subclass():
    message = Signed("Signed", "Grüße", to=["a@example.com"])
    message.signer = lambda: "abc"
    return message


def comparable(envelope):
    content = re.sub(rb"(?m)^(Date|Message-ID):\s.*\n", b"", envelope.content)
    return envelope.mail_from, envelope.rcpt_tos, re.sub(rb"={15}\d+==", b"BOUNDARY", content)


@pytest.mark.once
@pytest.mark.parametrize(
    "make",
    [
        with_everything,
        with_an_inline_image,
        with_a_forwarded_mail,
        lazy_and_in_latin_1,
        of_a_subclass,
    ],
)
def test_the_server_gets_the_same_bytes(server, make):
    mail.mailers.default.direct_backend().send_messages([make()])
    make().send()
    assert run_jobs() == 1

    direct, queued = map(comparable, server.envelopes)
    assert queued == direct


def test_an_attachment_of_25_mb_arrives_and_is_not_in_the_job(server):
    content = random.Random(1).randbytes(25 * 2**20)
    attachment = ("big.bin", content, "application/octet-stream")
    EmailMessage("Big", "Text", to=["a@example.com"], attachments=[attachment]).send()
    assert len(Job.objects.get().payload) < 200

    run_jobs()

    (arrived,) = server.messages[0].iter_attachments()
    assert arrived.get_content() == content


@pytest.mark.once
def test_a_message_over_the_limit_is_refused(server):
    attachment = ("big.bin", bytes(messages.MAX_BYTES), "application/octet-stream")

    with pytest.raises(PayloadError, match="52,428,800. Send a link"):
        EmailMessage("Big", "Text", to=["a@example.com"], attachments=[attachment]).send()

    assert not Job.objects.exists()


@pytest.mark.once
def test_a_newline_in_a_header_is_refused_at_once(server):
    with pytest.raises(ValueError, match="Header values"):
        mail.send_mail("Hi\nBcc: eve@example.com", "Text", None, ["a@example.com"])

    assert not Job.objects.exists()


@pytest.mark.once
def test_a_backend_for_an_api_gets_the_attributes(server, settings, mailoutbox):
    settings.DJANGO_JOBS = {"EMAIL_BACKEND": "django.core.mail.backends.locmem.EmailBackend"}
    settings.MAILERS = {"default": {"BACKEND": "django_jobs.mail.EmailBackend"}}
    message = with_everything()
    message.tags, message.request = ["welcome"], object()

    message.send()
    run_jobs()

    (sent,) = mailoutbox
    for name in (
        "subject",
        "body",
        "to",
        "bcc",
        "alternatives",
        "attachments",
        "extra_headers",
        "tags",
    ):
        assert getattr(sent, name) == getattr(message, name)


@pytest.mark.once
@pytest.mark.filterwarnings("ignore::django.utils.deprecation.RemovedInDjango2028Warning")
def test_a_mimebase_attachment_arrives(server):
    image = MIMEImage(b"\x89PNG\r\n", "png")
    EmailMessage("Logo", "", to=["a@example.com"], attachments=[image]).send()
    run_jobs()
    assert b"Content-Type: image/png" in server.envelopes[0].content
    assert b"iVBORw0K" in server.envelopes[0].content
