"""An app whose handlers watch every model of Django's test suite."""
