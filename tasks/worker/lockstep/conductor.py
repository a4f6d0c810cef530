"""Hands out the turns of one lockstep, and keeps every member frozen while it is not its turn."""

import os
import random
import select
import signal
import socket
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass

import psutil

from benchloom.tasks.hardware.free_memory import free_bytes
from benchloom.tasks.worker import proc
from benchloom.tasks.worker.lockstep.protocol import (
    NO_ROOM,
    STALLED,
    Ask,
    Phase,
    address,
    new_socket,
    receive_ask,
    send,
)

_LOOK_SECONDS = 0.1
_STALL_SECONDS, _STALL_CORES = 10, 0.02
_MEMORY_TO_SPARE = 1.2
_CREDENTIALS = struct.Struct("iII")


class _ObstacleError(Exception):
    """Why the members cannot go on taking turns."""


@dataclass(eq=False)
class _Member:
    channel: socket.socket
    ask: Ask
    stride: float = 0  # The progress that its last turn made.
    has_begun: bool = False

    def signal(self, number: signal.Signals) -> None:
        for pid in self.ask.pids:
            with suppress(OSError):
                os.kill(pid, number)


class Conductor(threading.Thread):
    """Ends when its members have gone. Freezing keeps an idle member's threads from spinning or working ahead."""

    def __init__(self, name: str, size: int, seed: str) -> None:
        super().__init__(daemon=True)
        self._expected, self._random = set(range(size)), random.Random(seed)
        self._members: list[_Member] = []
        self._cpu: int | None = None  # Where the last turn ended.
        self._oom_kills = _oom_kills()
        self._listener = new_socket()
        self._listener.bind(address(name))
        self._listener.listen(size)

    @property
    def saw_oom_kill(self) -> bool:
        """Whether the kernel has killed a process for lack of memory since the lockstep began."""
        return _oom_kills() > self._oom_kills

    def excuse(self, seat: int) -> None:
        """Wait no longer for a trial that has ended, and perhaps never joined."""
        self._expected.discard(seat)

    def run(self) -> None:
        try:
            self._gather()
            while self._members:
                self._play_round()
        except _ObstacleError as obstacle:
            for member in self._members:
                send(member.channel, str(obstacle))
        finally:
            for member in self._members:
                member.signal(signal.SIGCONT)
                member.channel.close()

    def _gather(self) -> None:
        with self._listener:
            while self._expected:
                if not _is_readable(self._listener, _LOOK_SECONDS):
                    continue
                channel = self._listener.accept()[0]
                if _is_ours(channel) and (ask := receive_ask(channel)):
                    self._members.append(_Member(channel, ask))
                    self._expected.discard(ask.seat)
                else:
                    channel.close()
        self._members.sort(key=lambda member: member.ask.seat)

    def _play_round(self) -> None:
        phase = Phase(min(member.ask.phase for member in self._members))
        waiting = [member for member in self._members if member.ask.phase == phase]
        if phase.is_shared:
            for member in waiting:
                self._release(member)
            for member in waiting:
                self._freeze_when_it_asks(member)
            return
        for member in self._due(waiting) if phase == Phase.MEASURE else waiting:
            if not member.has_begun:
                self._check_memory()
            member.has_begun = True
            self._move_to_last_cpu(member)
            self._release(member)
            self._check_for_stall(member)
            self._freeze_when_it_asks(member)

    def _due(self, waiting: list[_Member]) -> list[_Member]:
        """The members in a new order. One that is a whole turn ahead sits out, so that all finish together."""
        behind = min(member.ask.progress for member in waiting)
        reach = min(member.ask.progress + member.stride for member in waiting)
        due = [member for member in waiting if member.ask.progress == behind or member.ask.progress < reach - 1e-9]
        return self._random.sample(due, len(due))

    def _move_to_last_cpu(self, member: _Member) -> None:
        """Cores differ in their load, so a turn starts where the last one ended. The member then frees itself again."""
        with suppress(OSError):
            if self._cpu is not None and self._cpu in os.sched_getaffinity(member.ask.pids[0]):
                os.sched_setaffinity(member.ask.pids[0], {self._cpu})

    def _release(self, member: _Member) -> None:
        member.signal(signal.SIGCONT)
        send(member.channel, "")

    def _freeze_when_it_asks(self, member: _Member) -> None:
        if not (ask := receive_ask(member.channel)):
            self._members.remove(member)
            member.channel.close()
            return
        member.ask, member.stride = ask, ask.progress - member.ask.progress
        member.signal(signal.SIGSTOP)
        with suppress(psutil.Error):
            self._cpu = psutil.Process(ask.pids[0]).cpu_num()

    def _check_memory(self) -> None:
        """The next member is taken to be as large as the largest so far."""
        largest = max((member.ask.peak_bytes for member in self._members if member.has_begun), default=0)
        if largest and free_bytes() < _MEMORY_TO_SPARE * largest:
            raise _ObstacleError(NO_ROOM)

    def _check_for_stall(self, member: _Member) -> None:
        """Return when its turn ends. It may wait for ever for a lock, say, that a frozen member holds."""
        before = None
        while not _is_readable(member.channel, _STALL_SECONDS / 2):
            used = _cpu_seconds(member.ask.pids[0])
            is_idle = before is not None and abs(used - before) < _STALL_CORES * _STALL_SECONDS / 2
            has_rivals = any(other.has_begun for other in self._members if other is not member)
            if is_idle and has_rivals and not _waits_for_disk(member.ask.pids[0]):
                raise _ObstacleError(STALLED)
            before = used


def _is_readable(channel: socket.socket, seconds: float) -> bool:
    (waiting := select.poll()).register(channel, select.POLLIN)
    return bool(waiting.poll(seconds * 1000))


def _is_ours(channel: socket.socket) -> bool:
    """Any user can reach an abstract socket, and could name processes to freeze."""
    credentials = channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.getuid())


def _cpu_seconds(pid: int) -> float:
    """Of a process and of all that it has started."""
    seconds = 0.0
    with suppress(psutil.Error):
        for process in (rank := psutil.Process(pid), *rank.children(recursive=True)):
            with suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])
    return seconds


def _waits_for_disk(pid: int) -> bool:
    with suppress(psutil.Error):
        return bool(psutil.Process(pid).status() == psutil.STATUS_DISK_SLEEP)
    return False


def _oom_kills() -> int:
    return int(dict(map(str.split, proc.text(proc.PROC / "vmstat").splitlines())).get("oom_kill", 0))
