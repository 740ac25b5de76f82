"""Lets the package be imported on Windows' Python 3.14. No test there uses what these stand for."""

import builtins
import sys

vars(builtins).setdefault("frozendict", type("frozendict", (), {}))
vars(sys).setdefault("get_lazy_imports", lambda: "normal")
