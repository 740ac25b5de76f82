def mail_settings(backend, **options):
    path = f"django.core.mail.backends.{backend}.EmailBackend"
    return {"MAILERS": {"default": {"BACKEND": path, "OPTIONS": options}}}
