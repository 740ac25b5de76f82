"""What we need of Django's private parts, under names of our own.

Private are the names with an underscore, a queryset's `query`, and a connection's bookkeeping and
the methods of it that we replace. `_meta`, `_state` and the two `_..._manager`s are documented.
What every database backend relies on, such as a connection's `connection`, `in_atomic_block`, `ops`
and `features`, may be read anywhere.

The one other home of private Django is `events/orm/`, whose patches call handlers and enqueue jobs
and so stand far above this folder. A test keeps it out of all the rest. Whatever is added here
belongs in `checks.py` too, so that a Django which has changed it is named at start-up.
"""
