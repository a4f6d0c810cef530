"""A kind of step, and finding the installed ones by their entry points."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from importlib import metadata
from typing import Any

from benchloom._core.code import Code
from benchloom._core.errors import InputError
from benchloom._core.rows import Row
from benchloom._core.step import Step
from benchloom._core.trial import Trial

Run = Callable[[Trial, Any], Iterable[Row]]


@dataclass(frozen=True)
class Kind:
    """A config and the generator that measures it. An entry point in the group `benchloom.kinds` gives it a name.

    `run` may be "module:function", which only a rank then imports. Without `needs_torch`, a rank does not set torch up,
    joins no process group, and gets no GPU unless the step asks. A node needs its own package, and `packages`.
    """

    config: type[Step]
    run: Run | str
    _: KW_ONLY
    needs_torch: bool = True
    packages: tuple[str, ...] = ()


class _Installed(Mapping[str, Kind]):
    """The installed kinds, by name.

    Each is imported on first use, so a broken package affects only the campaigns that use it.
    """

    def __getitem__(self, name: str) -> Kind:
        entry = self.entry(name)
        try:
            kind = entry.load()
        except Exception as error:  # Importing a user's module can raise anything.
            raise InputError(f"The kind '{name}' cannot be loaded from {entry.value}: {error!r}. Mend it.") from None
        if not isinstance(kind, Kind):
            raise InputError(
                f"The entry point of the kind '{name}' must name a benchloom.Kind, and {entry.value} is none."
            )
        return kind

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._entries.names))

    def __len__(self) -> int:
        return len(self._entries.names)

    def __contains__(self, name: object) -> bool:
        return name in self._entries.names

    def entry(self, name: str) -> metadata.EntryPoint:
        if len(entries := self._entries.select(name=name)) > 1:
            raise InputError(f"The kind '{name}' is both {' and '.join(e.value for e in entries)}. Uninstall one.")
        return entries[name]

    def built_in(self, name: str) -> Kind | None:
        """Load no other package's code."""
        is_own = any(entry.module.startswith("benchloom.") for entry in self._entries.select(name=name))
        return self[name] if is_own else None

    def code(self, name: str) -> Code:
        kind, entry = self[name], self.entry(name)
        return Code(kind.run if isinstance(kind.run, str) else f"{entry.module}:{entry.attr}.run", kind.needs_torch)

    def packages(self, name: str) -> tuple[str, ...]:
        """The packages that a node needs to run this kind. Benchloom is not among them, because it is shipped."""
        kind, own = self[name], [each.name for each in [self.entry(name).dist] if each and each.name != "benchloom"]
        return "python", *(("torch", "numpy") if kind.needs_torch else ()), *kind.packages, *own

    @cached_property
    def _entries(self) -> metadata.EntryPoints:
        return metadata.entry_points(group="benchloom.kinds")


KINDS = _Installed()
