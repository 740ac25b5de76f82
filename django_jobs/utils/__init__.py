"""Text and durations."""
