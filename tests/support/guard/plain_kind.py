"""The kind `plain`, seen by every process that the tests start. It is `python` without the set-up of torch."""

from dataclasses import replace

from benchloom.tasks.kinds import python

KIND = replace(python.KIND, needs_torch=False)
