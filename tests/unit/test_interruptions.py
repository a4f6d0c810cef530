"""A stop that arrives during a query is a stop, and no crash."""

import subprocess
import sys

# The signal comes again and again, so that one meets the query however busy the machine is.
STOPPED_QUERY = """
import os, signal, duckdb
from benchloom._core.errors import interruptible

def stop(_, frame):
    if frame.f_code.co_name == "query" and frame.f_locals.get("has_begun"):
        raise KeyboardInterrupt

def query(connection):
    has_begun = True
    connection.execute("select count(*) from range(2000000000) where range % 7 = 3").fetchall()

connection = duckdb.connect(config={"threads": 1})
signal.signal(signal.SIGALRM, stop)
signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
try:
    with interruptible():
        query(connection)
except KeyboardInterrupt:
    os._exit(130)
"""


def test_ctrl_c_during_a_query_stays_ctrl_c():
    assert subprocess.run([sys.executable, "-c", STOPPED_QUERY], timeout=120).returncode == 130
