"""What a trial's ranks print, without secrets, as one file that grows while they run."""

from collections import defaultdict
from pathlib import Path

from benchloom._core.masking import masked_text
from benchloom._store import run_paths
from benchloom._store.writer import storing

_LINE_BYTES = 2**16


class Log:
    def __init__(self, run: Path, name: str) -> None:
        self.path = run_paths.log_file(run, name)
        self.written = False
        self._run = run
        self._unended: dict[tuple[int | None, int], bytes] = defaultdict(bytes)

    def note(self, text: str) -> None:
        """Add a line of Benchloom's own, after all that the ranks have printed."""
        self.flush()
        self._append(f"[benchloom] {text}\n".encode(errors="backslashreplace"))

    def add(self, rank: int | None, stream: int, data: bytes) -> None:
        """Append a rank's output in whole lines. Each line starts with the `rank`, if one is given."""
        data = self._unended.pop((rank, stream), b"") + data
        end = data.rfind(b"\n") + 1
        if len(data) - end > _LINE_BYTES:  # A progress bar prints one endless line.
            end = _break_in(data)
            data, end = data[:end] + b"\n" + data[end:], end + 1
        self._unended[rank, stream] = data[end:]
        prefix = b"" if rank is None else b"[rank %d] " % rank
        lines = (line + b"\n" for line in data[:end].split(b"\n")[:-1])
        self._append(b"".join(prefix + line for line in lines))

    def flush(self) -> None:
        for rank, stream in [key for key, rest in self._unended.items() if rest]:
            self.add(rank, stream, b"\n")

    def _append(self, data: bytes) -> None:
        if data:
            data = masked_text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
            with storing(self._run):
                self.path.parent.mkdir(exist_ok=True)
                with self.path.open("ab") as file:
                    file.write(data)
            self.written = True


def _break_in(line: bytes) -> int:
    """Where to break a line that goes on: after its last space, since its last word may be the start of a secret."""
    return max(line.rfind(space, -_LINE_BYTES // 2) for space in (b" ", b"\r")) + 1 or len(line)
