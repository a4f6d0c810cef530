"""What the members of a lockstep and its conductor say to each other."""

import marshal
import socket
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

AGENT_ENDED = "the node's agent, which hands out the turns, has ended"
NO_ROOM = "the cases do not fit in memory together"
STALLED = "a case waited for seconds, perhaps for something that a frozen one holds"
_MOST_BYTES = 2**17


class Seat(NamedTuple):
    """A trial's place in a lockstep."""

    name: str  # The lockstep's.
    number: int
    size: int
    is_tried: bool = False  # The case has passed in lockstep, so its imports may run beside the others'.


class Phase(IntEnum):
    """What a member asks for. The conductor serves the earliest phase that any member waits for."""

    SET_UP = 0
    IMPORT = 1
    MEASURE = 2
    LEAVE = 3

    @property
    def is_shared(self) -> bool:
        """Whether nothing is timed in it, so that members may have it at the same time."""
        return self in (Phase.IMPORT, Phase.LEAVE)


class Ask(NamedTuple):
    """Ends a member's turn, and asks for its next."""

    seat: int
    phase: int
    progress: float  # The number of its series that are done, and the share of the present one.
    pids: list[int]  # That of the process that measures, and then its others.
    peak_bytes: int


def address(name: str) -> str:
    """An abstract socket, as a path in a scratch folder could be too long for one."""
    return f"\0benchloom-lockstep-{name}"


def new_socket() -> socket.socket:
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    channel.settimeout(None)  # The benchmark may set a default.
    return channel


def send(channel: socket.socket, message: Ask | str) -> None:
    """If the other end has gone, the next receive says so."""
    with suppress(OSError):
        channel.send(marshal.dumps(tuple(message) if isinstance(message, Ask) else message), socket.MSG_NOSIGNAL)


def receive_ask(channel: socket.socket) -> Ask | None:
    """None once the member has gone."""
    try:
        return Ask(*marshal.loads(channel.recv(_MOST_BYTES)))
    except (EOFError, OSError):
        return None


def receive_answer(channel: socket.socket) -> str:
    """Empty when the turn has come. Otherwise, why the lockstep cannot go on."""
    try:
        return str(marshal.loads(channel.recv(_MOST_BYTES)))
    except (EOFError, OSError):
        return AGENT_ENDED
