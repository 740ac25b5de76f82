"""Keys and limits. This package decides which jobs may start, and ends none itself."""
