"""Alerts, pruning and statistics."""
