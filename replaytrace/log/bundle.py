"""A recording as one zip file, and its safe unpacking: a bundle may come from anyone."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import time
import zipfile
import zlib
from pathlib import Path

from replaytrace.errors import ReplaytraceError
from replaytrace.log.chunks import SHARED_SUFFIX, Log
from replaytrace.temporary import temporary_folder

# Only these names are packed or unpacked, so no path can escape. The index is left out: it is always rebuilt.
_MEMBER = re.compile(r"meta\.json|main(\.[0-9]{1,9}){0,20}\.(log|tail|newer|older)|blobs/[0-9a-f]{64}")
_FREE_BYTES = 64 << 20
_MAX_RATIO = 100
_MAX_MEMBERS = 200_000
_KEEP_UNPACKED_SECONDS = 7 * 24 * 3600


def write_bundle(folder: str | os.PathLike[str], path: str | os.PathLike[str]) -> None:
    """Pack a recording, replacing `path` in one move. The file is as private as the recording."""
    root, target = Path(folder), Path(path).absolute()
    members = {
        name: file
        for file in sorted([*root.glob("*"), *root.glob("blobs/*")])
        # A link in a recording from elsewhere could point at one of this user's files.
        if _MEMBER.fullmatch(name := file.relative_to(root).as_posix()) and file.resolve() == root.resolve() / name
    }
    if len(members) > _MAX_MEMBERS:
        raise ReplaytraceError(f"{root} has more than {_MAX_MEMBERS:,} files, too many for a bundle. Copy the folder.")
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    os.close(descriptor)
    try:
        # Content that shrinks too well would be refused as a bomb when it is opened, so that is stored as it is.
        for method in zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED:
            with zipfile.ZipFile(draft, "w", method, strict_timestamps=False) as archive:
                for name, file in members.items():
                    _add(archive, file, name)
            if _unpacked_size(archive) <= _allowed_size(draft):
                break
        os.replace(draft, target)
    finally:
        Path(draft).unlink(missing_ok=True)


def _add(archive: zipfile.ZipFile, file: Path, name: str) -> None:
    """Add a file. A fork's log gets the chunks that it shares with its parent, and nothing else of the parent."""
    if file.suffix == ".log" and file.with_suffix(f"{SHARED_SUFFIX}0").exists():
        with archive.open(name, "w", force_zip64=True) as member:
            member.writelines(chunk.packed() for chunk in Log(file.parent, file.stem).chunks)
    else:
        archive.write(file, name)


def open_bundle(path: str | os.PathLike[str]) -> str:
    """The folder of the bundle's recording, unpacked once into this user's cache."""
    try:
        with open(path, "rb") as file:
            if file.read(4) != b"PK\3\4":
                raise ReplaytraceError(
                    f"{os.fspath(path)} is neither a recording nor a bundle. `replaytrace list` shows your recordings."
                )
            file.seek(0)
            folder = _cache() / hashlib.file_digest(file, "sha256").hexdigest()[:24]
            if not folder.is_dir():
                _drop_old(folder.parent)
                with zipfile.ZipFile(file) as archive:
                    _inspect(archive, path, folder.parent)
                    _unpack(archive, folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise ReplaytraceError(f"The bundle {os.fspath(path)} is refused: {error}. Export it again.") from None
    except OSError as error:
        raise ReplaytraceError(
            f"Cannot unpack {os.fspath(path)}: {error}. Check that it is whole, and that XDG_CACHE_HOME is writable."
        ) from None
    os.utime(folder)
    return str(folder)


def _unpacked_size(archive: zipfile.ZipFile) -> int:
    return sum(member.file_size for member in archive.infolist())


def _allowed_size(path: str | os.PathLike[str]) -> int:
    return _FREE_BYTES + _MAX_RATIO * os.path.getsize(path)


def _inspect(archive: zipfile.ZipFile, path: str | os.PathLike[str], cache: Path) -> None:
    """The declared sizes can be relied on: zipfile never gives more of a member than it declares."""
    names = archive.namelist()
    if len(names) > _MAX_MEMBERS:
        raise ValueError(f"it holds more than {_MAX_MEMBERS:,} files")
    for member in archive.infolist():
        if not _MEMBER.fullmatch(member.filename):
            raise ValueError(f"{member.filename[:80]!r} is no part of a recording")
        # The other methods are decompressed without a bound on memory.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
            raise ValueError(f"{member.filename} is encrypted, or compressed in another way than deflate")
    if "meta.json" not in names or len(set(names)) < len(names):
        raise ValueError("it does not hold exactly one recording")
    size = _unpacked_size(archive)
    if size > _allowed_size(path):
        raise ValueError(f"it would unpack to {size:,} bytes, more than {_MAX_RATIO} times its size")
    if size > shutil.disk_usage(cache).free:
        raise ReplaytraceError(f"{os.fspath(path)} needs {size:,} bytes in {cache}. Make room, or set XDG_CACHE_HOME.")


def _unpack(archive: zipfile.ZipFile, folder: Path) -> None:
    with temporary_folder("draft-", folder.parent) as place:
        draft = Path(place)
        (draft / "blobs").mkdir()
        for member in archive.infolist():
            with archive.open(member) as source, open(draft / member.filename, "xb") as copy:
                shutil.copyfileobj(source, copy)
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():  # If it is, another command has just unpacked the same bundle.
                raise


def _cache() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "replaytrace", "bundles")
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    return cache.absolute()


def _drop_old(cache: Path) -> None:
    """Unpacked copies hold secrets too, so those that nobody opens do not stay for ever."""
    for folder in cache.iterdir():
        with contextlib.suppress(OSError):
            if folder.stat().st_mtime < time.time() - _KEEP_UNPACKED_SECONDS:
                shutil.rmtree(folder)
