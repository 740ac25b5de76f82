"""Mail settings, spelt as the installed Django wants them."""

import django


def mail_settings(backend, **options):
    path = f"django.core.mail.backends.{backend}.EmailBackend"
    if django.VERSION >= (6, 1):
        return {"MAILERS": {"default": {"BACKEND": path, "OPTIONS": options}}}
    return {"EMAIL_BACKEND": path} | {f"EMAIL_{k.upper()}": v for k, v in options.items()}


def admins(*addresses):
    return [address if django.VERSION >= (6, 0) else ("Ops", address) for address in addresses]
