import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support import format_set_options


@pytest.fixture(scope="module")
def browser():
    """Module-scoped, because this thread can run no other event loop while Playwright is active."""
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """A page that fails the test on a script error. `page.urls` lists the URLs that it requested."""
    with browser.new_context(viewport={"width": 1440, "height": 810}) as context:
        page, errors = context.new_page(), []
        page.urls = []
        context.set_default_timeout(60_000)
        context.on("request", lambda request: page.urls.append(request.url))
        page.on("websocket", lambda socket: page.urls.append(socket.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


@pytest.fixture
def start_run(spawn, broker):
    def start_process(run_id, overrides, scenario="demo"):
        options = f"--broker={broker.url}", f"--run-id={run_id}", f"--out=runs/{run_id}"
        return spawn("run", scenario, *options, *format_set_options(overrides))

    return start_process


@pytest.fixture
def dashboard(spawn, tmp_path):
    """Starts `lossyloop dashboard`, and fails the test if it logs a traceback. The process has a `url`."""
    log = tmp_path / "dashboard.log"

    def start_dashboard(*arguments, **options):
        with log.open("a") as stderr:
            process = spawn("dashboard", "--port=0", *arguments, stderr=stderr, **options)
        first_line = process.stdout.readline()
        assert first_line, log.read_text()
        process.url = first_line.split()[1]
        return process

    yield start_dashboard
    assert not log.exists() or "Traceback" not in log.read_text(), log.read_text()
