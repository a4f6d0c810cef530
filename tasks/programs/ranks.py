"""Checks that the ranks which a program lists are on the nodes that it was meant to test."""

from collections.abc import Iterable

from benchloom._core.errors import ProgramError, UnsupportedError
from benchloom._core.rows import Details, Row

_KEY = "ranks_by_host"


def listed_ranks(counts: dict[str, int]) -> Details:
    """The row with which a parser says how many ranks ran on each host."""
    return Details({_KEY: counts})


def check_ranks(rows: Iterable[Row], nodes: int, processes: int) -> None:
    """Fail if the ranks left out a node, or were only one. Nodes may share a host's name, so the ranks count too."""
    if not (hosts := next((row.facts[_KEY] for row in rows if isinstance(row, Details) and _KEY in row.facts), None)):
        return
    ranks = sum(hosts.values())
    if ranks < processes and (len(hosts) < nodes or ranks == 1):
        raise ProgramError(
            f"The program ran {ranks} rank(s) on {', '.join(hosts)}, but the trial holds {processes} on {nodes} "
            "node(s), so the others never joined. Start it on all of them, with mpirun if there are several nodes."
        )
    if ranks == 1:
        raise UnsupportedError("The program ran one rank, so its data crossed no link. It needs two GPUs or more.")
