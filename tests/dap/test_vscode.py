"""The extension in real VS Code. `make release` runs this, with code-server installed and the extension packaged."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.conftest import BIN
from tests.pages.conftest import chromium  # noqa: F401

VSIX = Path(__file__).parents[2] / "dist" / "replaytrace.vsix"
TEST = """
    CATALOG = {"disk": 8}

    def rebate(prices):
        prices["disk"] -= 9

    def test_price():
        rebate(CATALOG)
        plan = CATALOG
        price = plan["disk"]
        assert price > 0
"""
SETTINGS = {
    "workbench.startupEditor": "none",
    "telemetry.telemetryLevel": "off",
    "chat.disableAIFeatures": True,
    "debug.openDebug": "openOnSessionStart",
    "debug.internalConsoleOptions": "openOnSessionStart",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
}


@pytest.fixture
def vscode(ws):
    """The address of a code-server on loopback that has the workspace open."""
    if not shutil.which("code-server") or not VSIX.exists():
        pytest.skip("this needs code-server on PATH, and `make vsix`")
    data = ws.base / "code"
    (data / "User").mkdir(parents=True)
    (data / "User/settings.json").write_text(json.dumps(SETTINGS))
    env = ws.env | {"EXTENSIONS_GALLERY": "{}", "XDG_CONFIG_HOME": str(data), "XDG_DATA_HOME": str(data)}
    command = ["code-server", "--user-data-dir", data, "--extensions-dir", data / "extensions"]
    subprocess.run([*command, "--install-extension", VSIX], env=env, check=True, capture_output=True)
    flags = "--auth none --bind-addr 127.0.0.1:0 --disable-telemetry --disable-update-check --disable-workspace-trust"
    with subprocess.Popen(
        [*command, *flags.split()], env=env, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as server:
        try:
            address = next(found[0] for line in server.stdout if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
            yield f"{address}/?folder={ws.root}"
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@pytest.mark.optional
@pytest.mark.slow
def test_record_a_test_run_a_data_breakpoint_backwards_and_set_a_variable(ws, vscode, chromium):  # noqa: F811
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    ws.write("test_shop.py", TEST)
    (ws.root / ".venv").symlink_to(BIN.parent)
    launch = {"type": "replaytrace", "request": "launch", "name": "Tests", "module": "pytest", "args": ["-q"]}
    ws.write(".vscode/launch.json", json.dumps({"version": "0.2.0", "configurations": [launch]}))
    page = chromium.new_page(viewport={"width": 1280, "height": 760})
    page.set_default_timeout(180_000)
    page.goto(vscode, wait_until="commit")

    def command(title):
        page.keyboard.press("F1")
        page.locator(".quick-input-box input").fill(f">{title}")
        page.locator(".quick-input-list .monaco-list-row", has_text=title).first.click()

    def variable(name):
        return page.locator(".debug-variables .monaco-list-row", has=page.locator(".name", has_text=name)).first

    def choose(row, item):
        row.click(button="right")
        entry = page.get_by_role("menuitem", name=item)
        entry.hover()
        page.keyboard.press("Enter")

    top_frame = page.locator(".debug-call-stack .stack-frame").first
    try:
        page.get_by_role("treeitem", name="test_shop.py").click()
        page.get_by_role("tab", name="Run and Debug").click()
        # The start button comes and goes while the extensions load, and stays once it names the configuration.
        page.locator(".start-debug-action-item", has_text="Tests").locator(".codicon-debug-start").click()
        expect(page.locator(".exception-widget")).to_contain_text("AssertionError")
        expect(variable("price")).to_contain_text("-1")

        page.set_default_timeout(30_000)
        variable("plan").locator(".monaco-tl-twistie").click()
        choose(variable("['disk']"), "Break on Value Change")
        expect(page.locator(".debug-breakpoints")).to_contain_text("plan['disk']")
        for frame in (r"test_price.*8:1", r"rebate.*4:1"):
            page.locator(".debug-toolbar").get_by_role("button", name="Reverse").click()
            expect(top_frame).to_contain_text(re.compile(frame))
        expect(page.locator(".repl")).to_contain_text("This line makes plan['disk'] -1")

        variable("prices").locator(".monaco-tl-twistie").click()
        choose(variable("['disk']"), "Set Value")
        page.locator(".debug-variables input").fill("20")
        page.keyboard.press("Enter")
        expect(page.locator(".notifications-toasts")).to_contain_text(re.compile("fixed.*now passes"))
        expect(variable("prices")).to_contain_text("20")
        page.screenshot(path=ws.base / "fork.png")

        command("Leave the Fork")
        expect(variable("prices")).to_contain_text("8")
        command("Why Has It This Value")
        page.locator(".quick-input-box input").fill("prices")
        page.keyboard.press("Enter")
        page.locator(".quick-input-list .monaco-list-row", has_text="rebate(CATALOG)").first.click()
        expect(top_frame).to_contain_text(re.compile(r"test_price.*7:1"))
    finally:
        page.screenshot(path=ws.base / "last.png")
