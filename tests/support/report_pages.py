"""Opens reports in a real Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest

# Chromium itself would call on its makers' hosts. With the last, it can resolve no name at all.
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@contextmanager
def chromium():
    names = filter(None, [os.environ.get("BENCHLOOM_TEST_BROWSER"), "chromium", "chromium-browser", "google-chrome"])
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on the PATH, or its path in BENCHLOOM_TEST_BROWSER")
    api = pytest.importorskip("playwright.sync_api")  # Not at the top: `pytest -m gpu` imports every test module.
    with (
        api.sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=QUIET) as browser,
    ):
        yield browser


@contextmanager
def opened(browser, path, **options):
    """The page with every chart drawn. It must ask for nothing but itself, and log no error."""
    with browser.new_context(**options) as context:
        context.set_default_timeout(120_000)
        page, faults = context.new_page(), []
        page.on("request", lambda asked: asked.url.startswith((path.as_uri(), "data:")) or faults.append(asked.url))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        for figure in page.locator("figure").all() if options.get("java_script_enabled", True) else ():
            figure.scroll_into_view_if_needed()
            figure.and_(page.locator("[data-drawn]")).wait_for()
        yield page
        assert faults == []


def cells(page, selector):
    """The text of each row of the tables there, with its white space made single."""
    page.locator(f"{selector} details:has(table)").evaluate_all("all => all.forEach(each => { each.open = true })")
    rows = page.locator(f"{selector} tr:has(td)").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.innerText || cell.textContent))"
    )
    return [[" ".join(cell.split()) for cell in row] for row in rows]


def traces(page, selector):
    """What plotly.js holds of the chart there."""
    return page.locator(f"{selector} .plot").evaluate("plot => plot.data")


def choose(page, selector, view):
    figure = page.locator(f"{selector} figure")
    figure.locator("select").select_option(label=view)
    figure.and_(page.locator(f'[data-drawn="{view}"]')).wait_for()


def texts(table):
    """The rows of a document's table, as a terminal shows them."""
    return [tuple(map(str, row)) for row in table.rows]


def remarks(step):
    return [each.text for each in (*step.caveats, *step.notes)]
