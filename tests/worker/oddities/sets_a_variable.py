"""Like a library that prepares the environment when it is first imported."""

import os

os.environ["SET_BY_A_LIBRARY"] = "yes"
