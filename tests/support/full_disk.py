"""Makes writes fail as on a full disk, by a limit on the size of a file."""

import resource
import sys
from contextlib import contextmanager
from unittest import mock


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        # A module that is first imported in the block would leave a cut .pyc, which breaks it for every later process.
        with mock.patch.object(sys, "dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
