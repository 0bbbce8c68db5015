"""The time zone and the locale. The C library reads their files itself, and the replaying machine may have others."""

from __future__ import annotations

import posix
import sys
from genericpath import isfile

from replaytrace.runtime import _native
from replaytrace.runtime.core import blobs, hooks, journal, session
from replaytrace.wire import inputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.wire.annotation import Start

_SYSTEM_ZONE = "/etc/localtime"
_ZONE_FOLDER = "/usr/share/zoneinfo"
_LOCALE_QUERIES = ("localeconv", "nl_langinfo", "strcoll", "strxfrm")

_zone_files: dict[str, str | None] = {}  # each zone that the process has used -> the blob of its file, if it has one
_lacks_locale = False


def _zone_name(setting: str | None) -> str:
    return _SYSTEM_ZONE if setting is None else setting.removeprefix(":")


def _read_zone(name: str, folder: str = _ZONE_FOLDER) -> bytes | None:
    """Return the file that the C library would load for a zone. A rule such as `EST5` has none."""
    path = name if name.startswith("/") else f"{folder}/{name}"
    try:
        content = blobs.read_file(path) if isfile(path) and posix.stat(path).st_size < 1 << 20 else b""
    except OSError:  # A rerun's sandbox hides files that `access` calls readable, from the C library too.
        return None
    return content if content.startswith(b"TZif") else None


def _store_zone(name: str, environ: dict[str, str]) -> str | None:
    content = _read_zone(name, environ.get("TZDIR") or _ZONE_FOLDER)
    return blobs.put(content) if content else None


def describe(environ: dict[str, str]) -> Start:
    """Return the start annotation's fields for the time zone and the locale."""
    try:
        zone = posix.readlink(_SYSTEM_ZONE).partition("zoneinfo/")[2]
    except OSError:
        zone = ""
    names = {_SYSTEM_ZONE, _zone_name(environ.get("TZ"))}
    return {
        "zone": zone,
        "zone_files": {name: _store_zone(name, environ) for name in sorted(names)},
        "locale_encoding": hooks.load_privately("_locale").getencoding(),
        "utf8_mode": sys.flags.utf8_mode,
    }


def _use_zone(name: str) -> None:
    """Point a rerun's C library at the recorded file of a zone. `os.environ` keeps what the program has set."""
    start, blob = session.start, _zone_files[name]
    folder = start["environ"].get("TZDIR") or _ZONE_FOLDER
    known_as = start["zone"] if name == _SYSTEM_ZONE else name
    here = _read_zone(known_as, folder)
    if blob is None:
        # The C library had no file, and read the name as a rule. It ignores a trailing space, which no file has.
        setting = "UTC0" if name == _SYSTEM_ZONE else name + " " * (here is not None)
    elif here and blobs.sha256(here).hexdigest() == blob:
        setting = known_as  # Native libraries that read TZ understand a name better than a path.
    else:
        setting = blobs.path(blob)
    posix.putenv("TZ", setting)


def restore_zone() -> None:
    """Give a rerun the zone that the recorded process started in. Call `time.tzset` afterwards."""
    start = session.start
    if "zone_files" in start:
        _zone_files.update(start["zone_files"])
        _use_zone(_zone_name(start["environ"].get("TZ")))
    elif start["zone"] and "TZ" not in start["environ"]:
        posix.putenv("TZ", start["zone"])


def zone_changed(setting: str | None) -> None:
    """Record or restore the file of the zone that the program has just put in `TZ`. None means that it unset `TZ`."""
    if "zone_files" not in session.start:
        return
    name = _zone_name(setting)
    _zone_files.update(session.start["zone_files"])

    def perform() -> str | None:
        return _store_zone(name, session.start["environ"])

    def simulate() -> str | None:
        return next((one.result for one in journal.recorded(inputs.ZONE) if one.key == name), None) or perform()

    if name not in _zone_files:
        _zone_files[name] = journal.intercept(inputs.ZONE, name, perform, simulate)
    if session.rerun:
        _use_zone(name)


def _set_locale(real: Callable[..., str], category: int, locale: str | None = None, /) -> str:
    if not isinstance(category, int) or not isinstance(locale, (str, type(None))):
        return real(category, locale)  # It raises.
    name, key = f"{inputs.SYSTEM}.setlocale", (int(category), locale and str(locale))

    def apply_on_replay(chosen: str) -> None:
        global _lacks_locale
        try:
            if locale is not None:
                real(category, chosen)
        except Exception:  # `locale.Error`
            _lacks_locale = True
            _native.annotate("missing_locale", chosen)

    def simulate() -> str:
        if locale is None and not _lacks_locale:
            return real(category)
        if locale and not _lacks_locale and all(one.key != key for one in journal.recorded(name)):
            return real(category, locale)
        apply_on_replay(chosen := journal.recorded_answer(name, key))
        return chosen  # type: ignore[no-any-return]

    return journal.intercept(name, key, lambda: real(category, locale), simulate, apply_on_replay)


def _query(function: str) -> Callable[..., Any]:
    name = f"{inputs.SYSTEM}.{function}"

    def handler(real: Callable[..., Any], *args: Any) -> Any:
        if not all(isinstance(one, (int, str)) for one in args):
            return real(*args)
        key = tuple([int.__index__(one) if isinstance(one, int) else str.__str__(one) for one in args])
        return journal.intercept(
            name, key, lambda: real(*args), lambda: journal.recorded_answer(name, key) if _lacks_locale else real(*args)
        )

    return handler


def install_locale(module: Any) -> None:
    """Hook the `_locale` module."""
    if "locale_encoding" in session.start:
        hooks.swap_all(module, {"setlocale": _set_locale, **{name: _query(name) for name in _LOCALE_QUERIES}})
