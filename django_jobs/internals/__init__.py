"""What we need of Django's private parts, under names of our own."""
