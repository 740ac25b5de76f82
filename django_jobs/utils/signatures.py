"""The signatures of other people's functions."""

import inspect
from annotationlib import Format
from functools import partial

# An annotation may name something that is imported only for type checkers.
signature_of = partial(inspect.signature, annotation_format=Format.FORWARDREF)
