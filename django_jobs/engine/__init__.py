"""The operations on jobs. Each is one transaction, and only here do the features meet."""
