"""Jobs that belong together. This package decides what follows a job's end, and ends none."""
