"""What is read from SQL text and from PostgreSQL's binary values."""

import pytest

from replaytrace.wire import sql
from replaytrace.wire.commands import Command
from replaytrace.wire.databases import statement_text
from replaytrace.wire.postgres_values import parameter


@pytest.mark.parametrize(
    "statement",
    [
        "select ';', \"a;b\", E'\\';', 'it''s;'",
        "do $body$ begin perform 1; end $body$",
        "select 1 /* ; /* ; */ ; */ -- ;\n",
        "create function f() returns int begin atomic select case when true then 1 end; end",
    ],
)
def test_a_semicolon_inside_a_statement_does_not_end_it(statement):
    assert sql.split(f"{statement}; commit;") == [statement, "commit"]


@pytest.mark.parametrize("text", ["COMMIT", "; /* a */ end work", "-- a\rCommit and chain"])
def test_every_spelling_of_a_commit_is_known(text):
    assert sql.parse(text).control == sql.COMMIT


@pytest.mark.parametrize(
    ("text", "tables"),
    [
        ("select * from a for update", ()),
        ('with gone as (delete from only s."A" returning *) insert into b select * from gone', ("A", "b")),
        ("insert into a values (1) on conflict (id) do update set x = 1", ("a",)),
        ("select transfer(1, 2)", (sql.ANY_TABLE,)),
        ('select app."Transfer"(1, 2)', (sql.ANY_TABLE,)),
        ("select _transfer(1, 2)", (sql.ANY_TABLE,)),
        ("copy a to stdout", ()),
    ],
)
def test_the_tables_that_a_statement_writes(text, tables):
    assert sql.parse(text).tables == tables


@pytest.mark.parametrize(
    ("digits", "oid", "value"),
    [
        ("0001ffff400000050019", 1700, "-0.00250"),
        ("000100010000000004d2", 1700, "12340000"),
        ("ffffffffffffffff", 1184, "1999-12-31 23:59:59.999999+00"),
        ("3dcccccd", 700, 0.1),
        ("00ff", 17, "\\x00ff"),
    ],
)
def test_binary_values(digits, oid, value):
    assert parameter(bytes.fromhex(digits), oid, 1) == value


def test_a_roles_password_is_hidden():
    assert statement_text(Command("ALTER ROLE a PASSWORD 'it''s' LOGIN")) == "ALTER ROLE a PASSWORD '(hidden)' LOGIN"
