"""What docs/reference.md calls public may grow, and never shrink.

surface.txt holds one name a line. After an addition, `python -m tests.project.test_surface` adds the new lines; it
removes none.
"""

import argparse
import inspect
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

import replaytrace
from replaytrace import settings
from replaytrace.assistant.schema import CLIENT_TOOLS
from replaytrace.cli.main import VERBS, parser_for
from replaytrace.mcp.server import declared
from tests.conftest import BIN, Workspace

ROOT = Path(__file__).parents[2]
PINNED = Path(__file__).with_name("surface.txt")

PROGRAM = """
    def total(prices, discount):
        amount = sum(prices)
        if discount:
            amount -= discount
        return amount

    found = total([1, 2], 1)
    print(found)
    assert found == 3
"""
CONTRACTS = "from replaytrace import contract\n@contract('total')\ndef is_large(result):\n    return result > 9\n"

# Objects whose keys are the program's own.
FREE_FORM = {"locals", "tests", "inputs", "verdicts", "arguments"}

# Under each method, the attributes of what it gives. A dot leads into an attribute, and through a list into its items.
ATTRIBUTES = {
    "history": "step call_id function name type value number file line kind object_id cut note",
    "sql": "columns rows truncated",
    "replay": "identical first_divergence recording",
    "eval": "step file line value error output",
    "fork": "recording verdict reason exit_code stdout stderr first_divergence command notices",
    "sweep": "verdict reason exit_code stdout command",
    "diff": "same first notices divergences.{kind,file,line,name,count,b} divergences.a.{step,file,line,value}",
    "why": "notices chain.{step,file,line,function,kind,name,value,source,certain,note,runs,origin,input}",
    "localize": "notices suspects.{file,line,score,function,source,step,confirmed} "
    "suspects.evidence.{kind,summary,command,fixes,breaks,patch}",
    "timeline": "notices events.{kind,step,duration_ms,title,outcome,ok,input_id,model,tool,http}",
    "check": "held status message verdict",
    "export": "files notices",
}


def needs(name: str, required: int) -> Iterator[str]:
    """An argument may become optional, but none may become required."""
    return (f"{name} needs at most {most}" for most in range(required, 3))


def options(ws: Workspace) -> Iterator[str]:
    for verb in VERBS:
        actions = [action for action in parser_for(verb)._actions if action.help != argparse.SUPPRESS]
        yield from needs(verb, sum(action.required and action.nargs not in ("*", "...") for action in actions))
        yield from (f"{verb} argument {n}" for n, _ in enumerate((a for a in actions if not a.option_strings), 1))
        for action in actions:
            for flag in action.option_strings:
                yield f"{verb} {flag}{'' if action.nargs == 0 else ' VALUE'}"
                yield from (f"{verb} {flag} {choice}" for choice in action.choices or ())
    yield from (f"pytest {flag}" for flag in re.findall(r"--replaytrace\S*", ws.python("-m", "pytest", "-h").stdout))


def signatures(ws: Workspace) -> Iterator[str]:
    members = {name: getattr(replaytrace, name) for name in replaytrace.__all__}
    members |= {f"Recording.{name}": member for name, member in vars(replaytrace.Recording).items() if name[0] != "_"}
    for name, member in members.items():
        yield name
        if callable(member) and member is not replaytrace.ReplaytraceError:
            parameters = [each for each in inspect.signature(member).parameters.values() if each.name != "self"]
            yield from needs(name, sum(each.default is each.empty for each in parameters))
            for position, each in enumerate(parameters, 1):
                default = "" if each.default is each.empty else f"={each.default!r}"
                yield f"{name}({each.name}{default}){'' if each.kind is each.KEYWORD_ONLY else f' at {position}'}"


def setting_keys(ws: Workspace) -> Iterator[str]:
    yield from (name.replace("_", "-") for name in settings.Settings.__annotations__ if name != "file")


def mcp_tools(ws: Workspace) -> Iterator[str]:
    for tool in CLIENT_TOOLS.values():
        schema = declared(tool).input_schema
        yield from needs(tool.name, len(schema.get("required", ())))
        yield from (f"{tool.name} {name} {each['type']}" for name, each in schema["properties"].items())


def columns(ws: Workspace) -> Iterator[str]:
    recording = replaytrace.open(ws.record_source(PROGRAM, code=1))
    for view in ("steps", "changes", "calls", "exceptions", "inputs", "output", "tests", "recordings"):
        yield from (f"{view}.{name}" for name in recording.sql(f"select * from {view}").columns)


def json_fields(ws: Workspace) -> Iterator[str]:
    ws.write("contracts.py", CONTRACTS)
    ws.write("app.py", PROGRAM)
    ws.run("record", "app.py", code=1)
    for line in (
        "show",
        "show --at failure",
        "history amount",
        "sql values(1)",
        "replay",
        "eval --at total discount",
        "fork --at total --set discount=0 -o mended",
        "fork --at total --sweep discount=[0,2]",
        "diff mended",
        "why",
        "localize --budget 0",
        "diagnose --budget 5",
        "export -o run.rtz",
        "list --group",
        "clean --all -n",
        "check --contracts contracts.py",
    ):
        yield from fields(line.split()[0], ws.json(*line.split(), code=None))
    ws.write("app.py", PROGRAM.replace("-=", "+="))
    yield from fields("check", ws.json("check", code=1))
    shutil.copytree(ROOT / "examples/travel_agent", ws.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    ws.python("stand_in.py", BIN / "replaytrace", "record", "-o", "trip", sys.executable, "agent.py", code=1)
    yield from fields("timeline", ws.json("timeline", "trip", "trip"))


def fields(path: str, data: Any) -> Iterator[str]:
    if isinstance(data, list):
        for item in data:
            yield from fields(path, item)
    elif isinstance(data, dict):
        for name, value in data.items():
            yield f"{path}.{name}"
            if name not in FREE_FORM and name != "other_events":  # Those are as `events`.
                yield from fields(f"{path}.{name}", value)


KINDS: dict[str, Callable[[Workspace], Iterator[str]]] = {
    "command": options,
    "python": signatures,
    "setting": setting_keys,
    "mcp": mcp_tools,
    "sql": columns,
    "json": json_fields,
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_nothing_public_is_gone(ws: Workspace, kind: str) -> None:
    pinned = {line for line in PINNED.read_text().splitlines() if line.startswith(f"{kind} ")}
    assert pinned
    assert sorted(pinned - {f"{kind} {name}" for name in KINDS[kind](ws)}) == []


def test_results_keep_their_attributes(ws: Workspace) -> None:
    recording = replaytrace.open(ws.record_source("    import os; os.system('true')" + PROGRAM, code=1))
    forked = recording.fork("total", set="discount=0", output=ws.new_path())
    results = {
        "history": recording.history("amount"),
        "sql": recording.sql("select 1"),
        "replay": recording.replay(),
        "eval": recording.eval("discount", "total"),
        "fork": forked,
        "sweep": recording.sweep("total", "discount=[0]"),
        "diff": recording.diff(forked.recording),
        "why": recording.why(),
        "localize": recording.localize(budget=0),
        "timeline": recording.timeline(),
        "check": recording.check(root=ws.root),
        "export": recording.export(ws.root / "calls.mmd"),
    }
    for method, paths in ATTRIBUTES.items():
        for path in paths.split():
            *leading, last = path.split(".")
            found = results[method]
            for name in leading:
                found = getattr(found[0] if isinstance(found, list) else found, name)
            found = found[0] if isinstance(found, list) else found
            assert [name for name in last.strip("{}").split(",") if not hasattr(found, name)] == [], method


if __name__ == "__main__":
    lines = set(PINNED.read_text().splitlines())
    for kind, names in KINDS.items():
        with tempfile.TemporaryDirectory() as folder:
            lines.update(f"{kind} {name}" for name in names(Workspace(Path(folder).resolve())))
    PINNED.write_text("".join(f"{line}\n" for line in sorted(lines)))
