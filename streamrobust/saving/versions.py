"""Versions of a saved class, and the migrations that lead from each to the next.

A class lists its migrations in `_migrations`, oldest first, so its version is one more than their number.
Each takes the dict that one version exported, and returns the dict of the next. This module imports
nothing of the project's, so that the connectors can use it too.
"""

from collections.abc import Callable, Mapping
from typing import Any

Export = dict[str, Any]
Migration = Callable[[Export], Export]
Migrations = tuple[Migration, ...]

FORMAT_VERSION = 3  # of the envelope. Format 2 gave classes versions, and format 3 gave keys sections.
VERSION = "_version"  # absent from version 1
RESIZED = "_resized"
REPLACED = "_replaced"


class FormatError(ValueError):
    """Saved data is damaged, or is not something that this release can open."""


class NewerVersionError(FormatError):
    """Saved data comes from a later release."""


def check_format(version: int, what: str) -> None:
    if not 1 <= version <= FORMAT_VERSION:
        raise FormatError(
            f"{what} has format version {version}, and this release reads up to {FORMAT_VERSION}: "
            "it is damaged, or it needs a newer streamrobust"
        )


def version_of(kind: type) -> int:
    return 1 + len(getattr(kind, "_migrations", ()))


def versioned(kind: type, export: Export) -> Export:
    """Mark an export with its class's version."""
    version = version_of(kind)
    return export | {VERSION: version} if version > 1 else export


def migrate(kind: type, saved: Export) -> Export:
    """Bring an export of any earlier version up to date, and take off its mark."""
    saved = dict(saved)
    version, newest = saved.pop(VERSION, 1), version_of(kind)
    if type(version) is not int or version < 1:
        raise ValueError(f"{version!r:.40} is no version of {kind.__name__}")
    if version > newest:
        raise NewerVersionError(
            f"{kind.__name__} was saved with version {version}, and this release reads up to {newest}: "
            "it needs a newer streamrobust"
        )
    for number, migration in enumerate(getattr(kind, "_migrations", ())[version - 1 :], version):
        if migration is replaced:
            return saved | {REPLACED: number}
        saved = migration(saved)
    return saved


def renamed(names: Mapping[str, str]) -> Migration:
    """Move members from their old names to their new ones. A dot leads into a member: `"scale.value"`."""

    def rename(saved: Export) -> Export:
        saved, moved = dict(saved), {}
        for old, new in names.items():
            holder, name = _holder(saved, old)
            if name in holder:
                moved[new] = holder.pop(name)
        for new, value in moved.items():
            holder, name = _holder(saved, new)
            holder[name] = value
        return saved

    return rename


def resized(*names: str, repeat: bool = False) -> Migration:
    """Give a `State`'s arrays their declared length. Name them, or a size, which holds for member states too.

    A shorter array keeps its first entries. A longer one is padded with its `fill`, or with `repeat` holds
    its entries over again, which keeps a reservoir's distribution and a doubled ring's order.
    """
    return lambda saved: saved | {RESIZED: saved.get(RESIZED, {}) | dict.fromkeys(names, repeat)}


def replaced(saved: Export) -> Export:
    """Stands where an estimator's method was replaced: older exports go to its `_rebuild_from`."""
    return saved


def chain(*migrations: Migration) -> Migration:
    """Make one version's migration from several steps."""

    def run(saved: Export) -> Export:
        for migration in migrations:
            saved = migration(saved)
        return saved

    return run


def _holder(saved: Export, path: str) -> tuple[Export, str]:
    """Return the dict that holds a dotted name, copying those on the way, and the name's last part."""
    *outer, name = path.split(".")
    for step in outer:
        saved[step] = saved = dict(saved.get(step, {}))
    return saved, name
