"""Declaring schedules, finding their due times, and enqueueing each of those once."""
