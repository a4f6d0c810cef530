"""A folder or a bucket as a place, through Arrow's file systems."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, unquote

import pyarrow as pa
from pyarrow import fs

from benchloom._core.errors import InputError
from benchloom._core.masking import remember_values
from benchloom._sharing.place import FOLDER
from benchloom._store import run_paths
from benchloom._store.files import remove

_LOGIN = re.compile(r"(?<=://)([^/:@?]*)(?::(.*))?@")  # A secret key may have slashes.
_FOLDER_IN_URL = re.compile(r"(?<![:/])/[^?]*")


class _FileSystemPlace:
    _remedy: str

    def __init__(self, name: str, system: fs.FileSystem, root: str) -> None:
        self.name, self._system, self._folder = name, system, f"{root.rstrip('/')}/{FOLDER}"

    def files(self) -> list[str]:
        with self._reaching("read"):
            found = self._system.get_file_info(fs.FileSelector(self._folder, allow_not_found=True))
        # Arrow stores an empty object if it is interrupted between opening one and writing to it.
        return [each.base_name for each in found if each.is_file and each.size]

    def download(self, name: str, target: Path) -> None:
        with self._reaching("read"):
            source = self._system.open_input_stream(f"{self._folder}/{name}", compression=None)
        with source, target.open("wb") as file:
            while block := self._next_block(source):
                file.write(block)

    def _next_block(self, source: pa.NativeFile) -> pa.Buffer:
        with self._reaching("read"):
            return source.read_buffer(2**24)

    @contextmanager
    def _reaching(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"Cannot {verb} {self.name}: {str(error).rstrip('. ')}. {self._remedy}") from None


class Folder(_FileSystemPlace):
    _remedy = "Check the folder's name, its permissions and its free space."

    def __init__(self, path: Path, *, must_exist: bool) -> None:
        if not os.path.isdir(path) and (must_exist or os.path.lexists(path)):
            raise InputError(f"There is no folder {path}. Check its name. To start a new history there, create it.")
        if any(map(run_paths.is_run, path.glob(f"{run_paths.RUNS}/*"))):
            raise InputError(
                f"{path} is a results folder, and a place keeps runs in another form. Name another folder. "
                "To merge two results folders, copy one into the other."
            )
        super().__init__(str(path), fs.LocalFileSystem(), str(path))

    def upload(self, files: Iterable[Path]) -> None:
        for file in files:
            draft = Path(self._folder, f".{secrets.token_hex(8)}.tmp")  # Two pushes may bring the same file.
            try:
                with self._reaching("write to"):
                    draft.parent.mkdir(parents=True, exist_ok=True)
                    with file.open("rb") as source, draft.open("wb") as target:
                        shutil.copyfileobj(source, target)
                        target.flush()
                        os.fsync(target.fileno())
                    draft.replace(draft.with_name(file.name))
            finally:
                remove(draft)


class Bucket(_FileSystemPlace):
    _remedy = "Check the bucket's name, its endpoint and your credentials."

    def __init__(self, url: str) -> None:
        self.name = _LOGIN.sub("", url, count=1).partition("?")[0]
        scheme, _, root = self.name.partition("://")
        if not (bucket := root.partition("/")[0]):
            raise InputError(f"{self.name} names no bucket. Write it as {scheme}://BUCKET/FOLDER.")
        # As for other clients, the folder's name is plain text. In a URL it could have no space.
        address = _FOLDER_IN_URL.sub("", _LOGIN.sub(_encoded_login, url, count=1), count=1)
        with self._reaching("open"):
            system, _ = fs.FileSystem.from_uri(address)
        super().__init__(self.name, system, root)
        with suppress(OSError):  # Credentials for one folder may not ask about the bucket. Listing will test them.
            if system.get_file_info(bucket).type == fs.FileType.NotFound:
                raise InputError(f"There is no bucket '{bucket}'. Check its name, or create it.")

    def upload(self, files: Iterable[Path]) -> None:
        """Arrow completes an object even after an error in Python, so each is written in a single call."""
        for file in files:
            with (
                pa.memory_map(str(file)) as source,
                self._reaching("write to"),
                self._system.open_output_stream(f"{self._folder}/{file.name}", compression=None) as target,
            ):
                target.write(source.read_buffer())


def _encoded_login(match: re.Match[str]) -> str:
    """The login as a URL must have it. It is remembered as a secret, because Arrow's errors quote the URL."""
    login = [unquote(each) for each in match.groups() if each is not None]
    remember_values(login)
    return ":".join(quote(each, safe="") for each in login) + "@"
