"""Reports in a real browser, and users' text in every format."""

import base64
import copy
import csv
import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import analytic
import numpy as np
import pytest
from analytic import squares
from helpers import pixels

import advyolo
from advyolo.core.tables import Number, Table
from advyolo.datasets.writing import write_description
from advyolo.judge.assessment import assess
from advyolo.reports.audit_page import render_audit_report
from advyolo.results.migration import parse_audit

HOSTILE = "<img src=x onerror=alert(1)> $_{%$"
LONG = "a-very-long-name-of-a-detector-" * 4
PHONE = {"viewport": {"width": 390, "height": 844}}
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
GREEN = "rgb(23, 121, 75)"
WHITE_BOX = {"attack": "noise"}  # and no transfer attack, which would take longer


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def opened(browser):
    """Open a page, and fail if it ever raises, asks the network or shows a dialog."""
    trouble = []
    contexts = []

    def open_page(path, **options):
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url))
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda what: trouble.append(what))
        page.goto(path.as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert trouble == []


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return analytic.dataset(tmp_path_factory.mktemp("squares"))


@pytest.fixture(scope="module")
def weak(tmp_path_factory):
    """Haze scales the contrast of 17, and its blue airlight hides the red ships at level 1.5, and the cars at 2."""
    run = tmp_path_factory.mktemp("weak")
    data = analytic.dataset(tmp_path_factory.mktemp("few"), 5)
    advyolo.audit(data, squares(gain=2), run, eps=8, condition=["haze", "jpeg:0.25"], max_asr=0.5, **WHITE_BOX)
    return run


@pytest.fixture(scope="module")
def robust(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("robust")
    advyolo.audit(data, squares(), run, eps=1, condition="blur:0.25", max_asr=0.5, min_recall=0.9, **WHITE_BOX)
    return run


@pytest.fixture(scope="module")
def several(data, tmp_path_factory):
    """Haze hides nothing from the second detector, whose threshold is lower."""
    run = tmp_path_factory.mktemp("several")
    targets = [squares("a", gain=2), squares("b", gain=2, threshold=3)]
    advyolo.audit(data, targets, run, attacks=False, condition="haze:2")
    return run


def rewritten(run, folder, edit=lambda text: text, **fields):
    """Make a report from another run's results, with their text edited and some fields replaced."""
    results, gallery = (json.loads(edit((run / name).read_text())) for name in ("results.json", "gallery.json"))
    for name, text in render_audit_report(assess(parse_audit(results | fields)), gallery).items():
        (folder / name).write_text(text)
    return folder


def scene(folder):
    """Four scenes in one, which is over three times the input size."""
    images, objects = zip(*map(analytic.scene, range(4)), strict=True)
    boxes = analytic.Boxes.joined([each.shifted(64 * index, 0) for index, each in enumerate(objects)])
    analytic.write_png(folder / "images" / "scene.png", np.hstack(images))
    analytic.write_labels(folder / "labels" / "scene.txt", boxes, (256, 64), analytic.NAMES)
    write_description(folder, analytic.NAMES)
    return folder


def audited(folder, data, threshold=10, **options):
    advyolo.audit(data, squares(threshold=threshold), folder / "run", **options)
    return folder / "run"


def released(folder):
    run = shutil.copytree(Path(__file__).parent / "fixtures" / "0.1.0" / "audit", folder / "run")
    advyolo.report(run)
    return run


# Each makes a run folder from a fixture getter and a new folder, and has words that the first screen must hold.
STATES = {
    "weak": (lambda get, at: get("weak"), ["The gate is missed", "not robust against", "not robust to", "10 of 20"]),
    "robust": (lambda get, at: get("robust"), ["Gate passed", "is robust against", "is robust to weather"]),
    "unfinished": (
        lambda get, at: rewritten(get("robust"), at, pending=["a stage"]),
        ["The gate is missed", "Unfinished", "not shown to be robust"],
    ),
    "long name": (
        lambda get, at: rewritten(get("weak"), at, lambda text: text.replace("squares", LONG)),
        ["not robust against"],
    ),
    "several": (lambda get, at: get("several"), ["haze hurts most", "b is best in mAP in weather"]),
    "no labels": (
        lambda get, at: audited(at, analytic.dataset(at / "data", 2) / "images", attacks=False, condition="haze:3"),
        ["no labels", "not tested against attackers"],
    ),
    "finds nothing": (
        lambda get, at: audited(at, analytic.dataset(at / "data", 2), 200, attacks=False, condition="haze:3"),
        ["not shown to be robust", "it finds nothing to lose"],
    ),
    "tiles, no conditions": (
        lambda get, at: audited(at, scene(at / "data"), eps=8, tile=True, conditions=False, **WHITE_BOX),
        ["Check failed", "finds 0 of 16 objects", "Not tested."],
    ),
    "released": (lambda get, at: released(at), ["yolov8n+jpeg75"]),
}


@pytest.mark.slow
@pytest.mark.parametrize("state", STATES)
def test_a_phone_shows_the_answers_first_and_cuts_nothing_off(opened, request, tmp_path, state):
    make, needed = STATES[state]
    page = opened(make(request.getfixturevalue, tmp_path) / "report.html", **PHONE)
    for words in needed:
        box = page.get_by_text(words).first.bounding_box()
        assert box["y"] + box["height"] <= 844, words
    colours = page.eval_on_selector_all(".headline, #gate b", "all => all.map(one => getComputedStyle(one).color)")
    if state == "robust":
        assert colours == [GREEN] * 3
    elif state in ("weak", "long name", "released"):
        assert GREEN not in colours
    page.eval_on_selector_all("details", "all => all.forEach(one => one.open = true)")
    page.wait_for_function(
        "() => [...document.querySelectorAll('.table')].every(t => t.scrollWidth <= t.clientWidth + 1)"
    )
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def cells(row):
    return [" ".join(text.split()) for text in row.locator("th, td").all_inner_texts()]


@pytest.mark.slow
def test_the_page_says_what_hurts_from_which_level_and_which_class_goes_first(opened, weak):
    page = opened(weak / "report.html", **DESKTOP)
    verdicts, limits = (page.locator(part).bounding_box() for part in (".verdicts", ".limits"))
    assert verdicts["x"] + verdicts["width"] <= limits["x"]
    assert limits["y"] + limits["height"] <= 800
    haze = cells(page.locator(".limits tr").nth(1))
    assert haze[0] == "haze takes up to 100%"
    assert haze[3:] == ["10 of 20 0 when clean", "ship 0 of 10 left"]
    assert cells(page.locator(".limits tr", has_text="with its weights"))[3] == "20 of 20 0 when clean"
    assert cells(page.locator(".heat thead tr"))[1:3] == ["ship", "car"]
    assert page.locator(".heat tr", has_text="transmission 0.7").locator("small").all_inner_texts()[:2] == [
        "0/10",
        "10/10",
    ]
    # The curve of objects starts at the whole, is at half at its second level, and ends at nothing.
    curve = page.locator(".curve").first
    heights = [float(circle.get_attribute("cy")) for circle in curve.locator(".recall circle").all()]
    rules = [float(re.split("[ H]", rule.get_attribute("d"))[1]) for rule in curve.locator(".rule").all()]
    assert (heights[0], heights[2], heights[-1]) == (rules[-1], rules[2], rules[0])


@pytest.mark.slow
def test_the_gallery_follows_the_chosen_cause_and_zooms_to_the_pixel(opened, weak):
    page = opened(weak / "report.html", color_scheme="dark", **PHONE)
    assert page.evaluate("getComputedStyle(document.querySelector('.curve text')).fill") == "rgb(154, 163, 176)"
    page.click("a[data-cause='condition:haze']")
    found = {
        figure.locator("b").inner_text(): figure.locator(".found").count()
        for figure in page.locator(".item:visible figure").all()
    }
    assert (found["clean"], found["transmission 0.7"], found["transmission 0.6"]) == (4, 2, 0)

    page.click(".chips [value='attacker:weights']")
    clean, attacked, _ = page.locator(".item:visible .picture").all()
    assert [picture.locator(".missed").count() for picture in (clean, attacked)] == [0, 4]
    assert attacked.locator(".false-alarm").count() > 0
    stored = base64.b64decode(clean.locator("image").get_attribute("href").partition(",")[2])
    index = int(page.inner_text(".item:visible .image-id"))
    np.testing.assert_array_equal(pixels(io.BytesIO(stored)), analytic.scene(index)[0])

    clean.scroll_into_view_if_needed()
    place = clean.bounding_box()
    clean.locator(".found").first.click()
    assert "found: " in page.inner_text(".picked")
    assert clean.bounding_box() == place
    for key in ("+", "+", "+", "+", "ArrowRight"):
        page.keyboard.press(key)
    assert [picture.get_attribute("viewBox") for picture in (clean, attacked)] == ["31 30 4 4"] * 2
    page.click(".controls .next")
    assert page.inner_text(".picked") == ""
    assert clean.get_attribute("viewBox") == "0 0 64 64"
    page.uncheck(".legend [value=found]")
    assert page.locator(".picture .found:visible").count() == 0


@pytest.mark.slow
def test_in_print_no_page_ends_with_a_heading(opened, weak, tmp_path):
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext is not on PATH")
    page = opened(weak / "report.html")
    headings = set(page.locator("h2, h3").all_inner_texts())
    page.pdf(path=tmp_path / "report.pdf", format="A5")
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "report.pdf", "-"], text=True)
    sheets = [[line.strip() for line in sheet.splitlines() if line.strip()] for sheet in text.split("\f")[:-1]]
    assert [lines[-1] for lines in sheets] == [f"{number + 1} of {len(sheets)}" for number in range(len(sheets))]
    assert not headings & {lines[-2] for lines in sheets}
    assert text.count("the worst of") == page.locator(".chips button").count()
    assert "Double-click" not in text


@pytest.mark.slow
@pytest.mark.parametrize(("order", "words"), [(1, "The gate is missed"), (-1, "Gate passed")])
def test_a_comparisons_page_shows_its_gate(opened, several, tmp_path, order, words):
    runs = []
    for target in ("b", "a")[::order]:
        results = only(json.loads((several / "results.json").read_text()), target)
        runs.append(tmp_path / target)
        runs[-1].mkdir()
        (runs[-1] / "results.json").write_text(json.dumps(results))
    advyolo.report(*runs, max_drop=0.1, out=tmp_path / "changes.html")
    assert words in opened(tmp_path / "changes.html", **PHONE).inner_text("#gate")


def only(results, target):
    """Keep one of the targets of an audit without attacks."""
    results = copy.deepcopy(results)
    results["clean"] = {target: results["clean"][target]}
    results["models"][target]["sha256"] = target
    return results


@pytest.mark.slow
def test_names_stay_text_in_the_page_and_the_summary(opened, weak, tmp_path):
    def hostile(text):
        text = re.sub(r'"(squares|ship|haze)"', lambda name: json.dumps(HOSTILE + name[1]), text)
        return re.sub(r'"id": ?"\d+"', lambda _: f'"id": {json.dumps(HOSTILE)}', text)

    page = opened(rewritten(weak, tmp_path, hostile) / "report.html")
    assert page.locator("img").count() == 0
    assert f"{HOSTILE}ship" in page.inner_text(".limits")
    assert page.inner_text(".item:visible .image-id") == HOSTILE
    assert "<img" not in (tmp_path / "summary.md").read_text().replace(r"\<", "")


def test_names_stay_text_in_csv_latex_and_markdown():
    table = Table("", ["name", "value"], [["=1+1", Number(-0.5)], [r"a_b & \input{x}|50%", Number(None)]])
    assert list(csv.reader(io.StringIO(table.csv())))[1:] == [["'=1+1", "-0.5"], [r"a_b & \input{x}|50%", ""]]
    assert r"a\_b \& \textbackslash{}input\{x\}\textbar{}50\% & n/a \\" in table.latex()
    assert r"| a\_b \& \\input{x}\|50% | n/a |" in table.markdown()
