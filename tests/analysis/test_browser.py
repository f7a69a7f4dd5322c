"""The report, its figure files and optuna-dashboard, in headless Chromium."""

import re
import shutil
from contextlib import contextmanager

import pytest
from PIL import Image
from synthetic import HOSTILE, Planted, hostile, study

from cltune.analysis.chapters import chapters
from cltune.analysis.report import write_report

sync_api = pytest.importorskip("playwright.sync_api")
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")


@contextmanager
def opened(url, origin):
    """A page that fails the test if it raises, opens a dialog, or asks for anything outside `origin`."""
    faults = []

    def only_local(route):
        if route.request.url.startswith(origin):
            route.continue_()
        else:
            faults.append(f"requested {route.request.url}")
            route.abort()

    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1300, "height": 900})
        page.set_default_timeout(60_000)
        page.route("**/*", only_local)
        page.on("pageerror", lambda error: faults.append(f"raised {error}"))
        page.on("dialog", lambda dialog: (faults.append(f"showed {dialog.message}"), dialog.dismiss()))
        page.on("console", lambda note: "Content Security" in note.text and faults.append(note.text))
        page.goto(url)
        yield page
        browser.close()
    assert faults == []


@contextmanager
def drawn_report(index):
    with opened(index.as_uri(), index.as_uri()) as page:
        page.wait_for_selector("body[data-drawn]")
        assert page.locator(".plot").count() == page.locator(".plot:has(.cartesianlayer .xtick)").count() > 0
        yield page


def test_hostile_names_stay_text(tmp_path):
    with drawn_report(write_report(hostile(), tmp_path)) as page:
        assert page.locator("h1").inner_text() == HOSTILE[0]
        assert page.locator("img").count() == 0
        legend = page.locator(".findings .legendtext").all_text_contents()
        assert legend[:3] == list(HOSTILE[:3])


def test_figure_files_fit_a_column(tmp_path):
    results = study(Planted("only", tasks=1, seeds=[0], orders=["0"]))
    write_report(results, tmp_path, ["png", "svg", "pdf"])
    names = [figure.name for figure in chapters(results)[0].figures]
    expected = {f"{name}.{form}" for name in names for form in ("png", "svg", "pdf")}
    assert {file.name for file in (tmp_path / "figures").iterdir()} == expected
    plot = tmp_path / "figures" / "sensitivity-lambda-replay"
    with Image.open(plot.with_suffix(".png")) as image:
        assert image.width == 3.5 * 384
        assert (0, 0x72, 0xB2) in {colour for _, colour in image.convert("RGB").getcolors(2**24)}
    assert "λ replay" in plot.with_suffix(".svg").read_text()
    width = re.search(rb"/MediaBox \[0 0 ([\d.]+)", plot.with_suffix(".pdf").read_bytes())[1]
    assert float(width) / 72 == pytest.approx(3.5, abs=0.05)
