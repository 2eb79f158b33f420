"""The report in Chromium."""

import shutil

import pytest

import sweeps

pytestmark = pytest.mark.extras
ROW = ".tabulator-row"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=program, args=offline)


@pytest.fixture
def visit(browser):
    """Opens a page, which must raise no error and ask for nothing outside itself."""
    problems, context = [], browser.new_context()

    def opened(path, width=1280):
        page, url = context.new_page(), path.absolute().as_uri()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda r: r.url.startswith((url, "data:")) or problems.append(r.url))
        page.goto(url)
        page.wait_for_selector(ROW)
        return page

    yield opened
    context.close()
    assert problems == []


def column(page, name):
    return page.locator(f'{ROW} [tabulator-field=":{name}"]').all_inner_texts()


def sort_by(page, name):
    page.click(f'.tabulator-col[tabulator-field=":{name}"]')


def test_trials_are_sorted_filtered_and_chosen(grid, visit):
    page, losses = visit(*sweeps.report(grid)), sweeps.load(grid)["loss"].dropna()
    for expected in (sorted(losses), sorted(losses, reverse=True)):
        sort_by(page, "loss")
        assert list(map(float, column(page, "loss")[:12])) == pytest.approx(expected, rel=1e-3)
    page.fill("#filter", "loss < 2 width=2")
    assert (column(page, "x"), column(page, "width")) == (["1"] * 3, ["2"] * 3)
    page.fill("#filter", "memoryerror x>1")
    assert column(page, "status") == ["failed"] * 3 and page.inner_text("#count") == "3 of 18"
    page.click(ROW)
    assert "no room for 9" in page.inner_text("#detail")
    assert "epoch 2 of 2\nepoch 3 of 2" in page.inner_text("#detail")
    assert page.locator("#detail polyline").first.evaluate("line => line.points.length") == 2


def test_users_text_stays_text(nasty, visit):
    folder, words = nasty
    page = visit(*sweeps.report(folder))
    page.fill("#filter", "oops x=3")
    page.click(ROW)
    assert page.inner_text("#detail").count(words[:-4]) >= 4  # value, curve, error and printed
    assert page.title() == "breaks: sweep report" and not page.locator("img[src=x]").count()


@pytest.mark.parametrize("width", [390, 1280])
def test_the_page_fits_the_screen(grid, search, visit, width, tmp_path):
    page = visit(*sweeps.report([search, grid], out=tmp_path), width)
    page.click(ROW)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    box = page.locator('.tabulator-col[tabulator-field=":loss"]').bounding_box()
    assert box["x"] + box["width"] < width


def test_a_watched_page_follows_the_sweep_and_keeps_the_readers_place(running, project, visit):
    trial = running.wait()
    watcher = project.start("report", "out", "--watch")
    assert "Keeping out/report.html current" in watcher.stdout.readline()
    page = visit(running.folder / "report.html")
    page.click("#failures summary")
    page.click("#summary th >> text=loss")
    for _ in ("up", "down"):
        sort_by(page, "x")
    page.fill("#filter", "width=1")
    page.click(f"{ROW} >> text={trial[:8]}")
    assert "running" in page.inner_text("#detail h3") and column(page, "x") == ["4", "1"]
    page.focus("#filter")
    page.evaluate("document.getElementById('trials').scrollIntoView()")
    place = page.locator("#filter").bounding_box()["y"]

    running.gate.touch()
    page.wait_for_selector("html:not([data-live])", timeout=120_000)
    assert watcher.wait(60) == 0 and not page.inner_text("#running")
    assert "ok" in page.inner_text("#detail h3") and column(page, "x") == ["4", "1"]
    assert page.locator("#filter").bounding_box()["y"] == pytest.approx(place, abs=1)
    assert page.evaluate("[document.activeElement.id, history.length]") == ["filter", 2]
    assert page.locator("#failures details[open]").count() == 1
    assert page.inner_text("#summary th[aria-sort=ascending]") == "loss"
