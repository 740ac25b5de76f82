"""Connections, the clock, and the SQL that differs between databases."""
