"""A recording replays under another time zone and locale, and a drift report says what else differs."""

import shutil
import struct
import subprocess
from pathlib import Path

import markupsafe._speedups
import pytest

LOCAL_TIMES = """
import datetime, os, time

def show():
    print(datetime.datetime.fromtimestamp(1_700_000_000), time.tzname, time.mktime((2023, 1, 1, 0, 0, 0, 0, 0, 0)))

show()
for zone in ("Shop/Depot", "Shop/Absent", "EST5"):
    os.environ["TZ"] = zone
    time.tzset()
    show()
del os.environ["TZ"]
time.tzset()
show()
"""


def zone_file(hours, name):
    """A TZif file of a zone that never changes its offset."""
    header = b"TZif" + bytes(16) + struct.pack(">6l", 0, 0, 0, 0, 1, 4)
    return header + struct.pack(">lBB", hours * 3600, 0, 0) + name + b"\0"


def test_zones_come_from_the_recording(ws):
    ws.write("zones/Shop/Front", zone_file(3, b"FRT"))
    ws.write("zones/Shop/Depot", zone_file(-7, b"DPT"))
    ws.write("app.py", LOCAL_TIMES)
    recording, env = ws.new_path(), {"TZDIR": str(ws.root / "zones"), "TZ": "Shop/Front"}
    shown = ws.run("record", "-q", "-o", recording, "python", "app.py", env=env).stdout
    assert shown == ws.python("app.py", env=env).stdout
    assert "2023-11-15 01:13:20" in shown and "2023-11-14 15:13:20" in shown

    ws.write("zones/Shop/Front", zone_file(4, b"NEW"))
    ws.write("zones/Shop/Absent", zone_file(9, b"ABS"))
    (ws.root / "zones/Shop/Depot").unlink()
    assert ws.run("replay", recording).stdout == shown


@pytest.mark.parametrize("recorded_with", ["another zone", "no zone"])
def test_the_system_zone_comes_from_the_recording(ws, recorded_with):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("a private mount is needed")
    ws.write("laptop/localtime", zone_file(9, b"LAP"))
    ws.write("ci/localtime" if recorded_with == "another zone" else "ci/empty", zone_file(3, b"BLD"))
    ws.write("app.py", LOCAL_TIMES)
    ws.env.pop("TZ", None)

    def on(machine, *arguments):
        script = f'mount --bind {machine} /etc && exec replaytrace "$@"'
        return ws.command("unshare", "-rm", "sh", "-c", script, "-", *arguments).stdout

    recording = ws.new_path()
    shown = on("ci", "record", "-q", "-o", recording, "python", "app.py")
    assert shown.startswith("2023-11-15 01:13:20" if recorded_with == "another zone" else "2023-11-14 22:13:20")
    assert on("laptop", "replay", recording) == shown


def test_a_locale_that_only_the_recording_had(ws):
    installed = [path for name in ("C.utf8", "C.UTF-8") if (path := Path("/usr/lib/locale", name)).is_dir()]
    if not installed:
        pytest.skip("there is no compiled locale to copy")
    shutil.copytree(installed[0], ws.root / "locales" / "xx_XX.UTF-8")
    ws.write(
        "app.py",
        """
        import locale, sys
        print(locale.setlocale(locale.LC_ALL, ""), locale.getlocale(), locale.nl_langinfo(locale.CODESET))
        print(sys.flags.utf8_mode, open(__file__).encoding, locale.format_string("%.1f", 1234.5, grouping=True), "é")
        """,
    )
    recording, env = ws.new_path(), {"LOCPATH": str(ws.root / "locales"), "LC_ALL": "xx_XX.UTF-8"}
    shown = ws.run("record", "-q", "-o", recording, "python", "app.py", env=env).stdout
    assert shown.startswith("xx_XX.UTF-8 ")
    shutil.rmtree(ws.root / "locales")
    assert ws.run("replay", recording).stdout == shown


def test_a_drift_report_names_the_exception_and_a_new_package(ws):
    ws.python("-m", "venv", "--without-pip", ws.base / "venv")
    packages = next((ws.base / "venv").glob("lib/*/site-packages"))
    (packages / "rates.py").write_text("def rate():\n    return 2\n")
    ws.write("app.py", "import rates\ntry:\n    print(rates.rate())\nexcept KeyError:\n    print('no rate')\n")
    recording = ws.new_path()
    ws.run("record", "-q", "-o", recording, ws.base / "venv/bin/python", "app.py")
    (packages / "pytest_rates-1.5.dist-info").mkdir()
    assert ws.json("replay", recording)["differences"] == []

    (packages / "rates.py").write_text("def rate():\n    return {}['EUR']\n")
    report = ws.run("replay", recording, code=1).stderr
    assert "the replay hit KeyError: 'EUR'" in report
    assert "pytest_rates 1.5 is installed here, and was not when the recording was made" in report
    (packages / "rates.py").unlink()
    assert ws.json("replay", recording, code=1)["exception"] == "ModuleNotFoundError: No module named 'rates'"


def test_libraries_in_another_folder_keep_their_recorded_paths(ws):
    for name in ("ci", "laptop/env"):
        ws.python("-m", "venv", "--without-pip", ws.base / name)
        packages = next((ws.base / name).glob("lib/*/site-packages"))
        (packages / "rates").mkdir()
        (packages / "rates/__init__.py").write_text("def rate():\n    return {}['EUR']\n")
        (packages / "rates/table.txt").write_text("USD 2")
        shutil.copy(markupsafe._speedups.__file__, packages)
    ws.write(
        "app.py",
        """
        import _speedups, os, rates, sys, traceback
        folder = os.path.dirname(os.path.realpath(rates.__file__))
        print(sys.prefix, _speedups.__file__, sorted(os.listdir(folder)), open(f"{folder}/table.txt").read())
        try:
            rates.rate()
        except KeyError:
            print(traceback.format_exc())
        """,
    )
    recording = ws.new_path()
    shown = ws.run("record", "-q", "-o", recording, ws.base / "ci/bin/python", "app.py").stdout
    assert f'File "{ws.base}/ci/' in shown and "{}['EUR']" in shown
    shutil.rmtree(ws.base / "ci")
    assert ws.run("replay", recording, "--python", ws.base / "laptop/env/bin/python").stdout == shown
