"""A real MCP client drives the installed server."""

import asyncio
import json
import re
import shlex
import sys

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from replaytrace.assistant.schema import CLIENT_TOOLS
from replaytrace.mcp.server import declared
from tests.assistant.shop import FILES, SECRETS, TOKEN
from tests.conftest import BIN, Workspace

CHARACTERS_PER_TOKEN = 3.7


def connect(ws: Workspace, drive, *options: str) -> None:
    async def run() -> None:
        arguments = ["mcp", "-C", str(ws.root), *options]
        server = StdioServerParameters(command=str(BIN / "replaytrace"), args=arguments, env=ws.env)
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            await asyncio.wait_for(drive(session), 300)

    asyncio.run(run())


@pytest.mark.slow
def test_a_client_opens_queries_and_forks_a_recording(ws: Workspace) -> None:
    for name, text in FILES.items():
        ws.write(name, text)
    ws.run("record", "-q", "app.py", code=1, env={"SHOP_TOKEN": TOKEN})
    ws.write("child.py", "parts = 0\nprint(6 / parts)\n")
    ws.write("parent.py", "import subprocess, sys\nsys.exit(subprocess.run([sys.executable, 'child.py']).returncode)\n")
    family = str(ws.record("parent.py", code=1))
    received = []

    async def drive(session: ClientSession) -> None:
        async def call(tool: str, failed: bool = False, **arguments: object) -> str:
            result = await session.call_tool(tool, arguments)
            received.append(result.model_dump_json())
            assert result.is_error is failed, received[-1]
            return result.content[0].text

        assert "cannot charge -150" in await call("summary")
        assert "400" in await call("sql", query="SELECT value FROM changes")
        assert "has no file" in await call("source", failed=True, file="ghost.py")
        assert "no recording" in await call("summary", failed=True, recording="nowhere")
        assert "no process main.1" in await call("summary", failed=True, process="main.1")
        patch = (
            "--- cart.py\n+++ cart.py\n@@\n-    saving = price * percent // 10\n+    saving = price * percent // 100"
        )
        forked = await call("fork", patch=patch)
        assert "Verdict: fixed" in forked
        fork = re.search("Recording: (.*)", forked)[1]
        assert "saving = 40\n" in await call("state", recording=fork, at="cart.py:4@2")
        assert re.search("saving = 400;.* saving = 40\n", await call("diff", other=fork))
        assert f"{fork}: fork of" in await call("recordings")
        forked = await call("fork", recording=family, process="main.1", at="child.py:2", set=["parts=2"])
        fork = re.search("Recording: (.*)", forked)[1]
        assert "child.py" in await call("diff", recording=family, process="main.1", other=fork)
        assert "parent.py" not in await call("diff", recording=fork, other=family)

    connect(ws, drive)
    assert not any(secret in "".join(received) for secret in SECRETS)


@pytest.mark.slow
def test_a_client_goes_from_record_to_a_plain_fix(ws: Workspace) -> None:
    for name, text in FILES.items():
        ws.write(name, text)
    ws.env["SHOP_TOKEN"] = TOKEN
    replies, progress = [], []

    async def drive(session: ClientSession) -> None:
        async def moved(done, total, message):
            progress.append(done)

        async def call(tool: str, **arguments: object) -> dict:
            replies.append(await session.call_tool(tool, arguments, progress_callback=moved))
            assert not replies[-1].is_error, replies[-1]
            return replies[-1].structured_content

        recorded = await call("record", command=[sys.executable, "app.py"])
        assert len(progress) > 1 and progress == sorted(set(progress))
        assert (recorded["outcome"], recorded["exception"]["type"]) == ("failed", "ValueError")
        assert len(recorded["suspects"]) == 3 and any(link["value"] == "-200" for link in recorded["chain"])
        looked = await call("state", at="cart.py:4", name="price", **{"if": "saving > price"})
        assert looked["locals"] == {"price": "200"}
        assert (await call("state", at="failure"))["locals"]["login"] == "'<secret>'"
        await call("history", name="login")
        await call("eval", at="failure", expression="login")
        await call("why", name="login", at="failure")
        assert (await call("timeline"))["events"] == []
        assert (await call("heap"))["types"]
        ws.write("cart.py", FILES["cart.py"].replace("// 10", "// 100"))
        forked = await call("fork", edited=True)
        assert (forked["verdict"], forked["doubts"]) == ("fixed", [])
        await call("diff", other=forked["recording"])
        refused = await session.call_tool("record", {"command": ["no-such-program"]})
        assert refused.is_error and "no-such-program" in refused.content[0].text
        assert "a list of words" in (await session.call_tool("record", {"command": "pytest -q"})).content[0].text

    connect(ws, drive)
    assert not any(secret in reply.model_dump_json() for reply in replies for secret in SECRETS)
    assert max(len(reply.content[0].text) for reply in replies) < 800 * CHARACTERS_PER_TOKEN


@pytest.mark.slow
def test_until_failure_leaves_the_failing_run_as_the_default(ws: Workspace) -> None:
    ws.write("twice.py", "import os\nfirst = not os.path.exists('ran')\nopen('ran', 'w').close()\nassert not first\n")

    async def drive(session: ClientSession) -> None:
        recorded = await session.call_tool("record", {"command": [sys.executable, "twice.py"], "until_failure": 5})
        passing = recorded.structured_content["passing_recording"]
        assert (await session.call_tool("summary", {})).structured_content["outcome"] == "failed"
        assert (await session.call_tool("summary", {"recording": passing})).structured_content["outcome"] == "passed"

    connect(ws, drive)


def test_the_tool_list_is_short_and_only_record_reaches_the_world() -> None:
    tools = [declared(tool) for tool in CLIENT_TOOLS.values()]
    listed = json.dumps([tool.model_dump(by_alias=True, exclude_none=True) for tool in tools])
    assert len(listed) < 3000 * CHARACTERS_PER_TOKEN
    assert [tool.name for tool in tools if tool.annotations.open_world_hint] == ["record"]


def test_each_clients_setup_starts_this_server(ws: Workspace) -> None:
    lines = ws.run("mcp", "--setup").stdout.splitlines()
    servers = [next(iter(json.loads(line).values()))["replaytrace"] for line in lines if line.startswith("{")]
    commands = [[each["command"], *each["args"]] for each in servers]
    commands += [shlex.split(line.partition(" -- ")[2]) for line in lines if " mcp add " in line]
    assert [command[1:] for command in commands] == [["-P", "-m", "replaytrace", "mcp", "-C", str(ws.root)]] * 6
    named = set(re.findall(r"\| `(\w+)`(?: with|,| \|$)", ws.run("mcp", "--skill").stdout, re.MULTILINE))
    assert {"why", "heap"} <= named and named - {"fixed", "broke", "inconclusive"} <= set(CLIENT_TOOLS)


@pytest.mark.slow
def test_an_agents_changed_query_runs_on_the_server_that_the_user_named(ws: Workspace, postgres) -> None:
    source = "import psycopg\nrow = psycopg.connect('').execute('select 1').fetchone()\nassert row == (2,)\n"
    ws.write("app.py", source)
    ws.run("record", "-q", "app.py", code=1, env=postgres.env)
    ws.write("app.py", source.replace("select 1", "select 1 + 1"))

    async def drive(session: ClientSession) -> None:
        result = await session.call_tool("fork", {"edited": True})
        assert result.structured_content["verdict"] == "fixed", result.content[0].text
        assert postgres.dsn not in result.model_dump_json()

    connect(ws, drive, "--database", postgres.dsn)
