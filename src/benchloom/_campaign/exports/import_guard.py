"""The part of a guard that leads imports to an export. It is all that a build gets."""

from collections.abc import Iterable

from benchloom._campaign.exports.cache import exports_folder
from benchloom._campaign.exports.export import Export
from benchloom._campaign.exports.packages import Packages
from benchloom._core.guard.guard import Guard


def import_guard(export: Export, packages: Packages, names: Iterable[str]) -> Guard:
    """`names` are the project's import names, which this revision need not all have."""
    return Guard(
        export.revision,
        str(export.folder),
        str(exports_folder()),
        checkouts=[str(each.root) for each in export.checkouts],
        foreign=export.checkouts.foreign,
        packages={name: str(packages.homes[name]) if name in packages.homes else None for name in names},
        renamed={name: str(folder) for name, folder in packages.renamed.items()},
        namespaces={name: list(map(str, folders)) for name, folders in packages.namespaces.items()},
    )
