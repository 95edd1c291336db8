import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.daemon import Daemon
from tests.support.database import create_database, drop_database, run
from tests.view.support import PATIENCE_MS, Screen, chromium_program, fill_store

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def filled_url(server_url, template):
    """A database that tests only read."""
    url = create_database(server_url, template)
    run(fill_store(url))
    yield url
    drop_database(server_url, url)


@pytest.fixture(scope="session")
def site(filled_url):
    daemon = Daemon(filled_url, "--role", "view")
    yield daemon.start().address
    daemon.stop()


# Playwright keeps an event loop running in this thread, so it must not outlive a module of plain tests.
@pytest.fixture(scope="module")
def browser():
    program = chromium_program()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def tab(browser):
    """A module's tests share one, because a new tab costs as much as most tests do."""
    page, faults = browser.new_page(color_scheme="light"), []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    return page, faults


@pytest.fixture
def screen(tab):
    """Fails the test on any script error, dialog or breach of the content security policy."""
    page, faults = tab
    faults.clear()
    page.set_viewport_size({"width": 1440, "height": 900})
    yield Screen(page)
    page.evaluate("() => { if (location.href !== 'about:blank') localStorage.clear(); }")
    page.goto("about:blank")
    page.mouse.move(0, 0)
    page.unroute_all()
    page.set_extra_http_headers({})
    assert faults == []
