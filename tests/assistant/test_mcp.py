"""A real MCP client drives the installed server."""

import asyncio
import re

from mcp import ClientSession, StdioServerParameters, stdio_client

from tests.assistant.shop import FILES, SECRETS, TOKEN
from tests.conftest import BIN, Workspace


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
            received.append(result.content[0].text)
            assert result.is_error is failed, received[-1]
            return received[-1]

        await session.initialize()
        names = " ".join(tool.name for tool in (await session.list_tools()).tools)
        assert names == "recordings summary source state blocks history why localize sql eval fork diff"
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

    async def connect() -> None:
        server = StdioServerParameters(command=str(BIN / "replaytrace"), args=["mcp", "-C", str(ws.root)], env=ws.env)
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await asyncio.wait_for(drive(session), 300)

    asyncio.run(connect())
    assert not any(secret in "".join(received) for secret in SECRETS)
