"""Says how to connect each MCP client to this installation."""

import json
import os
import shlex
import sys
from importlib.resources import files

_COMMANDS = {"claude-code": ("claude", ".claude/skills"), "codex": ("codex", ".agents/skills")}
_FILES = {
    "claude-desktop": "claude_desktop_config.json",
    "cursor": ".cursor/mcp.json",
    "gemini": ".gemini/settings.json",
    "vscode": ".vscode/mcp.json",
}
CLIENTS = (*_COMMANDS, *_FILES)


def skill() -> str:
    """Return the text of the skill file, which tells an agent when and how to use the tools."""
    return files("replaytrace.mcp").joinpath("SKILL.md").read_text(encoding="utf-8")


def setup(client: str) -> str:
    """Return the instructions for one client. They name full paths, as a client may have another PATH and folder."""
    ours = [sys.executable, "-P", "-m", "replaytrace", "mcp"]
    server = [*ours, "-C", os.getcwd()]
    if client in _COMMANDS:
        program, skills = _COMMANDS[client]
        return (
            f"# {client}: run these in your project\n"
            f"{program} mcp add replaytrace -- {shlex.join(server)}\n"
            f"mkdir -p {skills}/replaytrace && {shlex.join(ours)} --skill > {skills}/replaytrace/SKILL.md"
        )
    entry = {"command": server[0], "args": server[1:]}
    settings = {"mcpServers": {"replaytrace": entry}}
    if client == "vscode":
        settings = {"servers": {"replaytrace": {"type": "stdio", **entry}}}
    return f"# {client}: add this to {_FILES[client]}\n{json.dumps(settings)}"
