import shutil

import pytest


@pytest.fixture(scope="module")
def chromium():
    """A real browser. Playwright keeps an event loop running, so this must not outlive the module that uses it."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )


@pytest.fixture
def browse(chromium):
    """Opens a file. The test fails if the page makes a request, opens a dialog, or has an error."""
    context, troubles = chromium.new_context(offline=True), []

    def open_page(path, width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request.url))
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", troubles.append)
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield open_page
    context.close()
    assert troubles == []
