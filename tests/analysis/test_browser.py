"""The report, its figure files and optuna-dashboard, in headless Chromium."""

import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import optuna
import pytest
from PIL import Image
from processes import Lab, free_port
from synthetic import HOSTILE, Planted, hostile, peak, study

import cltune
from cltune.report.analysis import StudyAnalysis
from cltune.report.chapters import chapters
from cltune.report.page import write_report
from cltune.results.draws import DRAW_BLOCK
from cltune.store.location import Location
from cltune.study.api import load_results

sync_api = pytest.importorskip("playwright.sync_api")
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")]
COMMAND = [sys.executable, "-m", "cltune.study"]
SENSITIVITY = '[data-name="sensitivity-lambda-replay"]'
PLAIN, EMA = "tiny/plain", "tiny/ema"
WIDTHS = (390, 600, 1024, 1366)
# What sticks out of the page, and the texts of a figure that cover each other or are cut off.
FAULTS = """() => {
  const faults = [], page = document.documentElement;
  if (page.scrollWidth > page.clientWidth) faults.push("the page scrolls sideways");
  for (const box of document.querySelectorAll(".table, pre"))
    if (box.scrollWidth > box.clientWidth + 1) faults.push(`scrolls: ${box.textContent.trim().slice(0, 40)}`);
  for (const plot of document.querySelectorAll(".plot")) {
    const frame = plot.getBoundingClientRect();
    const kinds = ".legendtext, .xtick text, .ytick text, .xtitle, .ytitle, .modebar";
    const texts = [...plot.querySelectorAll(kinds)]
      .filter(text => !/rotate\\((?!0|-?90)/.test(text.getAttribute("transform")))
      .map(text => [text.textContent, text.getBoundingClientRect()]).filter(([, box]) => box.width);
    texts.forEach(([text, a], place) => {
      if (a.left < frame.left - 2 || a.right > frame.right + 2)
        faults.push(`${plot.dataset.name}: ${text} is cut`);
      for (const [other, b] of texts.slice(0, place))
        if (Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
            && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 4)
          faults.push(`${plot.dataset.name}: ${text} covers ${other}`);
    });
  }
  return faults;
}"""
TINY = """
name = "tiny"
seeds = [0, 1]
orders = [0, 1]
data = { name = "digits", scenario = "class", tasks = 3 }
model = { name = "mlp", hidden = [16] }
train = { lr = 0.05, batch_size = 32, eval_every = 5 }
method = { name = "er", buffer = 50 }
search.space."lambda.replay" = [0.25, 1, 4]
arms.fixed = {}
arms.lunch = { weighting.name = "uncertainty", train.ema = 0.9 }
"""


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    """A real study, trained through the command line."""
    folder = tmp_path_factory.mktemp("tiny")
    (folder / "tiny.toml").write_text(TINY)
    options = ["--storage", folder, "--workers", "1", "--device", "cpu"]
    done = subprocess.run([*COMMAND, "run", folder / "tiny.toml", *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture
def dashboard(storage):
    with served(storage) as address:
        yield address


@contextmanager
def served(storage, own=False):
    """The address of plain optuna-dashboard, or of cltune's own command, on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    script = Path(sysconfig.get_path("scripts")) / "optuna-dashboard"
    command = [
        script,
        Location.of(storage).url.render_as_string(hide_password=False),
        "--port",
        str(port),
        "--quiet",
    ]
    if own:
        command = [
            sys.executable,
            "-m",
            "cltune.study",
            "dashboard",
            "--storage",
            storage,
            "--port",
            str(port),
        ]
    with subprocess.Popen(command) as server:
        try:
            deadline = time.monotonic() + 60
            while not _listening(port):
                assert server.poll() is None and time.monotonic() < deadline, "the dashboard did not start"
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/"
        finally:
            server.kill()


def _listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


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
        page.set_default_timeout(30_000)
        page.route("**/*", only_local)
        page.on("pageerror", lambda error: faults.append(f"raised {error}"))
        page.on("dialog", lambda dialog: (faults.append(f"showed {dialog.message}"), dialog.dismiss()))
        page.on("console", lambda note: "Content Security" in note.text and faults.append(note.text))
        page.goto(url)
        yield page
        browser.close()
    assert faults == []


def unfold(page):
    page.click("#unfold")
    page.wait_for_selector("body[data-drawn]", timeout=180_000)


@contextmanager
def drawn_report(index):
    with opened(index.as_uri(), index.as_uri()) as page:
        unfold(page)
        assert page.locator(".plot").count() == page.locator(".plot:has(.cartesianlayer .xtick)").count() > 0
        yield page


def test_the_report_of_a_real_study_shows_its_numbers(storage):
    runs = load_results("tiny", storage).runs.query("arm == 'fixed'")
    means = runs.groupby("lambda.replay")[["val_faa", "faa"]].mean()
    with drawn_report(next(storage.rglob("index.html"))) as page:
        curve = page.locator(SENSITIVITY).evaluate("plot => plot.data.find(trace => trace.showlegend).y")
        assert curve == pytest.approx(list(means["faa"]))
        assert (
            f"{means.at[means['val_faa'].idxmax(), 'faa']:.1f} ±" in page.locator("table").first.inner_text()
        )
        assert page.locator('[data-name="stability-gap"], [data-name="weights-replay"]').count() == 2


def assert_fits_every_width(index, with_picture=True):
    with opened(index.as_uri(), index.as_uri()) as page:
        page.set_viewport_size({"width": 1366, "height": 768})
        for part in (page.locator(".ranking").first, page.locator("#top .plot"))[: 1 + with_picture]:
            box = part.bounding_box()
            assert box["y"] + box["height"] <= 768
        for width in WIDTHS:
            page.set_viewport_size({"width": width, "height": 800})
            unfold(page)
            assert page.evaluate(FAULTS) == [], width
            page.get_by_role("link", name="What does it cost?").click()
            assert page.locator("nav").bounding_box()["y"] == 0 < page.evaluate("scrollY")


def test_printing_draws_every_figure_and_an_unfinished_study_is_provisional(tmp_path):
    results = replace(study(Planted("a", peak()), Planted("b", peak(70))), finished=False)
    index = write_report(StudyAnalysis(results), tmp_path)
    with opened(index.as_uri(), index.as_uri()) as page:
        assert page.get_by_text("provisional").bounding_box()["y"] < 300
        assert page.locator("details:not([open])").count()
        drawn = page.evaluate(
            "() => { dispatchEvent(new Event('beforeprint')); "
            "return [...document.querySelectorAll('.plot')].map(p => !!p.querySelector('.trace, .hm')) }"
        )
        assert len(drawn) > 5 and all(drawn) and not page.locator("details:not([open])").count()


@pytest.mark.parametrize("window", [820, 960, 1366])
def test_nothing_printed_is_wider_than_the_page(storage, window):
    index, a4 = next(storage.rglob("index.html")), round((210 - 2 * 15) / 25.4 * 96)
    with opened(index.as_uri(), index.as_uri()) as page:
        page.set_viewport_size({"width": window, "height": 800})
        folded = page.locator("details:not([open])").count()
        # A printer takes the page as the script left it, and lays it out on its own paper.
        page.evaluate("dispatchEvent(new Event('beforeprint')); window.draw = window.fit = () => {}")
        page.emulate_media(media="print")
        page.set_viewport_size({"width": a4, "height": 1000})
        edges = page.locator("table, .main-svg").evaluate_all(
            "all => all.map(e => e.getBoundingClientRect().right)"
        )
        assert len(edges) > 30 and max(edges) <= a4 and page.evaluate(FAULTS) == []
        page.evaluate("dispatchEvent(new Event('afterprint'))")
        assert page.locator("details:not([open])").count() == folded > 0


def test_two_arms_fit_every_width(storage):
    assert_fits_every_width(next(storage.rglob("index.html")))


def test_twenty_arms_fit_every_width(tmp_path):
    draws = {"seeds": [0, 1], "orders": ["0", "1"], "tasks": 20}
    arms = [
        Planted(f"a rather long name {n}", peak(80 - n / 2, 2.0 ** (n % 5 - 2)), **draws) for n in range(20)
    ]
    assert_fits_every_width(write_report(StudyAnalysis(study(*arms)), tmp_path), with_picture=False)


def test_a_running_study_is_shown_everywhere_and_a_killed_one_leaves_no_trial_running(tmp_path, monkeypatch):
    def states():
        return [[trial.state.name for trial in lab.trials()[name]] for name in (PLAIN, EMA)]

    with Lab(tmp_path) as lab:
        lab.hold("0.5-0-0")
        lab.hold("0.5-1-1")
        command = lab.start()
        lab.reach(command, "0.5-0-0")
        assert "RUNNING" in states()[0]
        lab.release("0.5-0-0")
        lab.reach(command, "0.5-1-1")
        trial = lab.trials()[PLAIN][0]
        assert (trial.state.name, trial.user_attrs["runs"], len(trial.intermediate_values)) == (
            "RUNNING",
            1,
            4,
        )
        assert re.search(r"\d/8 runs, [\d:]+ left; leading: \w+ \(λ replay", lab.command("status").succeed())
        lab.command("report", "tiny").succeed()
        assert_fits_every_width(tmp_path / "report" / "index.html", with_picture=False)
        with served(lab.storage) as address, opened(address, address) as page:
            page.get_by_text("tiny/plain").click()
            page.locator('a[href$="/trials"]').click()
            page.get_by_text("Running", exact=True).first.wait_for()
        command.send(signal.SIGKILL)
        command.finish()
        lab.release()
        lab.start("--set", "train.lr=0.1", "--arm", "ema").succeed()
        assert "RUNNING" not in str(states())

        monkeypatch.setenv("TZ", "Asia/Tokyo")
        begun = datetime.now()
        lab.start(cold=True).succeed()
        trials = lab.trials()[PLAIN]
        assert [trial.state.name for trial in trials] == ["COMPLETE"] * 2
        assert all(begun < t.datetime_start < t.datetime_complete < datetime.now() for t in trials)
        with lab.optuna() as database:
            assert "FAA" in optuna.load_study(study_name=PLAIN, storage=database).metric_names[0]


def test_the_dashboard_shows_each_arms_figures_and_note(dashboard):
    with opened(dashboard, dashboard) as page:
        page.get_by_text("tiny/fixed").wait_for()
        page.get_by_text("tiny/lunch").click()
        page.locator(".xtitle", has_text="λ replay").wait_for()
        page.locator(".ytitle", has_text="order").wait_for()
        page.locator('a[href$="/note"]').click()
        page.get_by_text("lunch (λ replay =").wait_for()
        page.get_by_text("The report's shares of the variance").wait_for()
        assert page.get_by_role("cell", name="lunch").count() == 1
        assert page.get_by_text("Does it matter?").count() == 0


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_an_open_page_follows_the_draws_of_two_workers_and_an_edit_keeps_them(database, tmp_path, request):
    def draws():
        with lab.optuna() as storage:
            return optuna.load_study(study_name=PLAIN, storage=storage).user_attrs.get("fresh draws")

    url = request.getfixturevalue("postgres").empty_database() if database == "postgresql" else None
    with Lab(tmp_path, url) as lab:
        lab.hold(f"0.5-{DRAW_BLOCK + 2}-1")
        lab.hold(f"2-{DRAW_BLOCK + 2}-1")
        command = lab.start("--workers", 2, "--set", "verdict.draws=3", report=True)
        command.until(lambda: any(f"-{DRAW_BLOCK + 2}-1" in place for place in lab.begun()), "the third draw")
        command.until(lambda: draws() == "2 of 3", "two draws on show")
        with served(lab.storage) as address, opened(address, address) as page:
            page.get_by_text(PLAIN).click()
            page.locator(".xtitle", has_text="λ replay").wait_for()
            page.locator(".ytitle", has_text="−1 if diverged").first.wait_for()
            page.get_by_text("2 of 3").wait_for()
            page.locator('a[href$="/note"]').click()
            page.get_by_text("provisional").wait_for()
            lab.release()
            command.succeed()
            page.reload()
            (verdict,) = cltune.load_verdicts("tiny", storage=lab.storage)["sentence"]
            page.get_by_text(verdict).wait_for()
            assert page.get_by_text("provisional").count() == 0 and draws() == "3 of 3"
            assert verdict in next(tmp_path.rglob("index.html")).read_text(encoding="utf-8")

        with served(lab.storage, own=True) as address, opened(address, address) as page:
            page.get_by_text(PLAIN).click()
            page.locator(".xtitle", has_text="λ replay").wait_for()
            failed = []
            page.on("response", lambda response: response.ok or failed.append(response.url))
            lab.run({"train.lr": 0.1, "seeds": [0]})
            page.get_by_text(f"{PLAIN} (revision 1)").wait_for()
            assert failed == []
            page.locator('a[href$="/note"]').click()
            page.get_by_text("The study has a later revision").wait_for()
            page.get_by_text(verdict).wait_for()


@pytest.mark.skipif(FIREFOX is None, reason="needs Firefox on PATH")
def test_the_report_and_the_dashboard_in_firefox(storage, dashboard, tmp_path, silent_network):
    from marionette_driver import Wait
    from marionette_driver.marionette import Marionette

    def until(condition):
        Wait(firefox, timeout=90).until(lambda _: firefox.execute_script(f"return {condition}", sandbox=None))

    firefox = Marionette(
        bin=FIREFOX, headless=True, port=free_port(), gecko_log=str(tmp_path / "firefox.log")
    )
    try:
        firefox.start_session()
        firefox.navigate(next(storage.rglob("index.html")).as_uri())
        firefox.find_element("id", "unfold").click()
        until("!!document.body.dataset.drawn")
        until("[...document.querySelectorAll('.plot')].every(plot => plot.querySelector('.xtick'))")
        assert firefox.execute_script(f"return ({FAULTS})()", sandbox=None) == []
        firefox.navigate(dashboard)
        until("document.body.innerText.includes('tiny/lunch')")
        firefox.find_element("partial link text", "tiny/lunch").click()
        until("[...document.querySelectorAll('.xtitle')].some(title => title.textContent == 'λ replay')")
    finally:
        firefox.cleanup()


def test_hostile_names_stay_text(tmp_path):
    with drawn_report(write_report(StudyAnalysis(hostile()), tmp_path)) as page:
        assert page.locator("h1").inner_text() == HOSTILE[0]
        assert page.locator("img").count() == 0
        legend = page.locator(f"{SENSITIVITY} .legendtext").all_text_contents()
        assert legend[:3] == list(HOSTILE[:3])


@pytest.fixture
def silent_network(monkeypatch):
    """Sends the browser's requests to a proxy that never answers."""
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        yield


def test_figure_files_fit_a_column_and_need_no_network(tmp_path, silent_network):
    results = study(Planted("only", tasks=1, seeds=[0], orders=["0"]))
    write_report(StudyAnalysis(results), tmp_path, ["png", "svg", "pdf"])
    names = [figure.name for figure in chapters(StudyAnalysis(results))[0].figures]
    forms = ["csv", *(f"{width}{form}" for width in ("", "wide.") for form in ("png", "svg", "pdf"))]
    expected = {f"{name}.{form}" for name in names for form in forms}
    assert {file.name for file in (tmp_path / "figures").iterdir()} == expected | {"captions.txt"}
    plot = tmp_path / "figures" / "sensitivity-lambda-replay"
    with Image.open(plot.with_suffix(".png")) as image:
        assert image.width == 3.5 * 384
        assert (0, 0x72, 0xB2) in {colour for _, colour in image.convert("RGB").getcolors(2**24)}
    assert "λ replay" in plot.with_suffix(".svg").read_text()
    for suffix, inches in {".pdf": 3.5, ".wide.pdf": 7}.items():
        width = re.search(rb"/MediaBox \[0 0 ([\d.]+)", plot.with_suffix(suffix).read_bytes())[1]
        assert float(width) / 72 == pytest.approx(inches, abs=0.05)
