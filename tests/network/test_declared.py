"""Functions declared to be inputs, and the native libraries that need them."""

import pytest

from tests.conftest import Workspace
from tests.network.helpers import record
from tests.services import Postgres

DEVICE = """
    import collections, ctypes, dataclasses, datetime, decimal, enum, uuid

    class Unit(enum.Enum):
        VOLT = "V"

    @dataclasses.dataclass(frozen=True, slots=True)
    class Reading:
        level: decimal.Decimal
        unit: Unit

    def noise():
        buffer = ctypes.create_string_buffer(16)
        ctypes.CDLL(None).getrandom(buffer, 16, 0)
        return int.from_bytes(buffer.raw)

    class Meter:
        def read(self, channel):
            import fractions
            if channel < 0:
                raise KeyError(noise())
            Row = collections.namedtuple("Row", "id at")
            at = datetime.datetime.fromtimestamp(noise() % 10**9, datetime.UTC)
            return {(channel, 1): [Reading(decimal.Decimal(noise()), Unit.VOLT), Row(uuid.UUID(int=noise()), at)],
                    "rest": ({noise()}, bytearray(b"x"), fractions.Fraction(1, noise()), at - at.replace(year=1972))}

        def handle(self):
            return object()
"""
APP = """
    import device

    def roll():
        return device.noise()

    def main():
        channels = [1, 2]
        for channel in channels:  # fork here
            print(device.Meter().read(channel))
        try:
            device.Meter().read(-1)
        except KeyError as error:
            print(repr(error), roll())
        import fractions

    main()
"""


@pytest.mark.slow
def test_results_and_errors_are_handed_back(ws: Workspace) -> None:
    ws.write("device.py", DEVICE)
    ws.write("pyproject.toml", '[tool.replaytrace]\ninput-functions = ["device:Meter.read", "app:roll"]\n')
    run = record(ws, "app.py", source=APP)
    (ws.root / "pyproject.toml").unlink()
    assert "Reading(level=Decimal(" in run.stdout and "Row(id=UUID(" in run.stdout
    run.check_replay()
    one, two, rest = run.stdout.splitlines()
    assert run.fork("channels=[2, 1]")["stdout"].splitlines() == [two, one, rest]
    assert "no result of device:Meter.read('<Meter>', 3)" in run.fork("channels=[3]")["reason"]
    assert run.fork("channels=[3]", live=True)["stdout"].startswith("{(3, 1): [Reading(")


SHOP = """
    import array, ctypes

    RATE = 2

    def scaled(amount):
        return amount * RATE

    class Till:
        def __init__(self, shop):
            self.shop, self.link = shop, None

        def total(self, amounts):
            self.link = self.link or ctypes.CDLL(None)
            return scaled(sum(amounts) + len(self.shop))

    till, amounts = Till("north"), array.array("i", [1, 2])
    print("opening")
    first = till.total(amounts)
    assert first + till.total(amounts) == 0
"""


@pytest.mark.slow
def test_a_fork_is_inconclusive_if_a_declared_call_would_now_differ(ws: Workspace) -> None:
    recording = ws.record_source(SHOP, flags=["--input-function", "app:Till.total"], code=1)

    def fork(old: str, new: str) -> dict:
        ws.write("app.py", SHOP.replace(old, new))
        return ws.json("fork", recording, "--edited", code=None)

    assert fork("first = till", "first = -till")["verdict"] == "fixed"
    for old, new, cause in [
        ("sum(amounts) +", "sum(amounts) -", "its code has changed"),
        ("amount * RATE", "0", "scaled has changed"),
        ("RATE = 2", "RATE = 0", "RATE has changed"),
        ("[1, 2]", "[-5]", "the array among its arguments (number 2) has changed"),
        ('print("opening")', 'till.shop = "south"', "`shop` of the Till among its arguments has changed"),
    ]:
        forked = fork(old, new)
        assert forked["verdict"] == "inconclusive" and cause in forked["reason"], forked["reason"]


def test_an_argument_that_hides_its_state_makes_a_fork_inconclusive(ws: Workspace) -> None:
    source = "def total(amounts):\n    return sum(amounts)\n\nassert total(n for n in (1, 2)) == 0"
    recording = ws.record_source(source, flags=["--input-function", "app:total"], code=1)
    ws.run("replay", recording)
    ws.write("app.py", source.replace("(1, 2)", "(1, -1)"))
    forked = ws.json("fork", recording, "--edited", code=None)
    assert forked["verdict"] == "inconclusive"
    assert "the generator among its arguments cannot be compared" in forked["reason"]


def test_a_result_that_is_not_data_stops_a_replay_by_name(ws: Workspace) -> None:
    ws.write("device.py", DEVICE)
    source = "import device\nprint(type(device.Meter().handle()))"
    run = record(ws, "app.py", source=source, flags=["--input-function", "device:Meter.handle"])
    assert run.stdout == "<class 'object'>\n"
    assert "builtins.object returned by the declared input" in ws.run("replay", run.path, code=1).stderr


def test_a_name_that_matches_nothing_is_reported(ws: Workspace) -> None:
    ws.write("app.py", "import json")
    names = ["--input-function", "json:lods", "--input-function", "absent:f"]
    notices = ws.run("record", "-o", ws.new_path(), *names, "app.py").stderr
    assert "json:lods" in notices and "absent:f" in notices
    assert "MODULE:NAME" in ws.run("record", "--input-function", "json.loads", "app.py", code=2).stderr


@pytest.mark.slow
def test_a_declared_function_may_use_psycopg(ws: Workspace, postgres: Postgres) -> None:
    ws.write(
        "db.py",
        """
        import sys
        import psycopg

        def query(sql, *parameters):
            with psycopg.connect(sys.argv[1]) as connection:
                return connection.execute(sql, parameters).fetchall()
        """,
    )
    source = """
        import psycopg
        from db import query

        def main():
            tag = "A"
            rows = query("select now(), random()::numeric, gen_random_uuid(), %s::int", 7)  # fork here
            print(tag, rows)
            try:
                query("select 1 / 0")
            except psycopg.errors.DivisionByZero as error:
                print(error.sqlstate, error)

        main()
    """
    declared = record(ws, "app.py", postgres.dsn, source=source, flags=["--input-function", "db:query"])
    assert "Decimal(" in declared.stdout and "22012 division by zero" in declared.stdout
    declared.check_replay()
    assert declared.fork("tag='B'")["stdout"] == "B" + declared.stdout[1:]
