"""Bridges to other libraries. Each is imported only in a project that uses its library."""
