"""--report, as headless Chromium shows it."""

import pytest

import faults
from browser import Browser
from faults import Files
from support import ROOT, ampc, ampc_fails
from test_convert_traps import Net
from training_runs import mlp

DIGITS = ROOT / "models" / "digits.onnx"
NAMES = "#nodes tbody td.name"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    started = Browser(tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


def sections(browser):
    return browser.evaluate("[...document.querySelectorAll('section')].map((s) => s.id)")


def top_of(browser, selector):
    found = f"[...document.querySelectorAll('{selector}')]"
    return min(browser.evaluate(f"{found}.map((e) => e.getBoundingClientRect().top)"))


def row_of(browser, name):
    return browser.texts("#nodes tbody tr")[browser.texts(NAMES).index(name)]


def test_a_calibrated_conversion_shows_ranges_errors_and_reasons(browser, tmp_path):
    files, page = Files(faults.a_product_overflows(), tmp_path), tmp_path / "page.html"
    error = files.calibrate("--report", page)["accuracy"]["error"]
    browser.open(page)
    assert "://" not in page.read_text()
    assert sections(browser) == ["verdict", "outputs", "ranges", "errors", "nodes"]
    assert browser.texts("h1") == ["Converted to fp16: within the tolerance"]
    assert float(browser.texts("#verdict dd")[0]) == pytest.approx(error, rel=0.06)
    assert "fp32its values come too near the top" in row_of(browser, "culprit")
    # What passes fp16's limit is drawn above its line, and is in fp32.
    limit = browser.box("#ranges .limit.bad line")["top"]
    assert top_of(browser, "#ranges .area.full") < limit < top_of(browser, "#ranges .area.half")
    assert not browser.texts("#ranges .area.bad")
    assert browser.box("#errors .curve")["top"] > browser.box("#errors .limit line")["top"]


def test_without_data_it_says_so_and_lists_the_plan(browser, tmp_path):
    page = tmp_path / "page.html"
    ampc("convert", DIGITS, "-o", tmp_path / "mixed.onnx", "--dtype", "bf16", "--report", page)
    browser.open(page)
    assert sections(browser) == ["verdict", "outputs", "nodes"]
    assert browser.texts("h1") == ["Converted to bf16: within the tolerance on made-up inputs"]
    assert "bf16on the allow list" in row_of(browser, "/conv1/Conv")
    ampc("convert", DIGITS, "-o", tmp_path / "mixed.onnx", "--no-probe", "--report", page)
    browser.open(page)
    assert sections(browser) == ["verdict", "nodes"]
    assert browser.texts("h1") == ["Converted to fp16: accuracy is unmeasured"]


def test_a_warning_of_the_probe_leads_the_page(browser, tmp_path):
    files, page = Files(faults.every_weight_cancels(), tmp_path), tmp_path / "page.html"
    (warning,) = files.convert("--report", page)["probe"]["warnings"]
    browser.open(page)
    assert browser.texts("h1") == ["Converted to fp16: over the tolerance on made-up inputs"]
    assert browser.texts("#verdict .lead")[0].lower() == warning["text"].lower()


def test_a_failed_check_leads_with_the_fault_and_names_stay_text(browser, tmp_path):
    name = "</script><img src=x onerror=\"document.title='run'\"><!--<script>&amp;@DATA@\u2028"
    files, page = Files(faults.a_product_overflows(name=name), tmp_path), tmp_path / "page.html"
    files.convert()
    report = files.check("--report", page, status=3)
    browser.open(page)
    assert browser.texts("h1") == ["Failed: over the tolerance"]
    assert browser.texts("#verdict .lead")[0] == report["fault"]["text"]
    assert browser.texts(".flag") == [report["mend"]["flag"]]
    assert browser.texts("tr.fault td.name") == [name]
    assert browser.texts("#ranges .area.bad") and browser.texts("#errors .marker") == ["at fault"]
    assert not browser.texts("img") and browser.evaluate("document.title").startswith("ampc check")


def test_five_thousand_nodes_can_be_searched_and_zoomed(browser, tmp_path):
    g = Net()
    x = g.dense(g.rows())
    for i in range(4997):
        x = g.Neg(x, name=f"/layers.{i}/Neg")
    files, page = Files(g.finish(g.dense(x)), tmp_path), tmp_path / "page.html"
    files.convert()
    files.check("--report", page, status=0)
    browser.open(page)
    assert browser.texts("#tally") == ["5,000 of 5,000 nodes"]
    assert browser.evaluate("document.querySelectorAll('*').length") < 3000
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
    browser.type("#nodes input", "LAYERS.4321/ fp16")
    assert browser.texts(NAMES) == ["/layers.4321/Neg"]

    box = browser.box("#ranges svg")
    x, y = box["left"] + box["width"] / 2, box["top"] + 100
    for action, offset in (("Pressed", 0), ("Moved", 8), ("Released", 8), ("Moved", 0)):
        browser.mouse(action, x + offset, y)
    assert browser.evaluate("views[0].end - views[0].begin") < 100
    (tip,) = browser.texts("#ranges .tip")
    for action in ("Pressed", "Released"):
        browser.mouse(action, x, y)
    assert browser.texts(NAMES) == tip.splitlines()[:1]


def test_a_training_run_shows_its_curves_and_skipped_steps(browser, tmp_path, rng):
    problem, page = mlp(tmp_path, rng), tmp_path / "page.html"
    flags = ["--steps", 40, "--initial-scale", 2**24, "--validate", problem.data_path]
    skipped = [s["step"] for s in problem.train(*flags, "--report", page).steps if s["skipped"]]
    browser.open(page)
    assert sections(browser) == ["verdict", "loss", "scale", "skipped", "nodes"]
    assert browser.texts("h1") == ["Trained for 40 steps: the loss fell"]
    assert skipped and browser.texts("#skipped td:first-child") == [*map(str, skipped)]
    assert len(browser.texts("#loss .skip")) == len(browser.texts("#scale .skip")) == len(skipped)
    assert browser.box("#scale .curve")["height"] > 50 and browser.texts("#loss .dots")


def test_a_report_replaces_nothing_else(tmp_path):
    files = Files(faults.a_product_overflows(), tmp_path)
    before = files.model.read_bytes()
    convert = ["convert", files.model, "-o", files.mixed, "--report"]
    ampc_fails("would replace", *convert, files.model)
    ampc_fails("same file", *convert, files.mixed, status=2)
    ampc_fails("absent", *convert, tmp_path / "absent" / "page.html")
    assert not files.mixed.exists()
    files.convert()
    for path in (files.model, files.mixed):
        ampc_fails("would replace", "check", files.model, files.mixed, "--quiet", "--report", path)
    assert files.model.read_bytes() == before
