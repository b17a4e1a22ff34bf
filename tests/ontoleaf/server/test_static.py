"""The workbench page in headless Chromium, at the sizes of a desktop and of a phone."""

import csv
import json
import re
import shutil
import sys
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

import ontoleaf
from ontoleaf import corrections
from tests.helpers import COLOURS, write_file, write_photo, write_turtle
from tests.ontoleaf.server.helpers import MARKUP, ONTOLOGY, serve_in_thread, upload_photo
from tests.regions import create_mask, install_stub

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")

OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
VIEWPORTS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 390, "height": 800}}
DROP_SCRIPT = """files => {
  const dataTransfer = new DataTransfer();
  for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  document.dispatchEvent(new DragEvent("drop", {dataTransfer}));
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS)


@pytest.fixture(scope="module")
def workbench(workbench_run_path, leaf_directory, tmp_path_factory):
    """One server for all tests. Its run has 56 predictions from `predict`, each with three regions."""
    directory = tmp_path_factory.mktemp("page")
    run = ontoleaf.load(shutil.copytree(workbench_run_path, directory / "run"))
    mask = create_mask((2, 4, 12, 10), (30, 20, 8, 6), (20, 40, 4, 4))
    install_stub(run, mask, {"BrownSpot": (0.9, (2, 0)), "Halo": (0.1,)}).predict(leaf_directory)
    with serve_in_thread(run, write_turtle(directory, ONTOLOGY)) as client:
        client.service.worker.preload_index()
        yield SimpleNamespace(run=run, client=client, url=str(client.base_url), directory=directory)


@pytest.fixture(params=VIEWPORTS)
def page(request, browser, workbench):
    """A page that must raise no error, and request nothing but the server."""
    page, errors = browser.new_page(viewport=VIEWPORTS[request.param], base_url=workbench.url), []
    page.on("pageerror", errors.append)
    page.on("request", lambda sent: sent.url.startswith((workbench.url, "data:", "blob:")) or errors.append(sent.url))
    page.seed = len(request.param)  # for photos that the other size has not uploaded
    yield page
    check_layout(page)
    page.close()
    assert not errors


def check_layout(page):
    """Assert that the page and its tables of records are no wider than a phone, and that markup stayed text."""
    widths = page.evaluate("[...document.querySelectorAll('html, .records')].map(node => node.scrollWidth)")
    assert max(widths) <= page.viewport_size["width"] and not page.locator("img[src=x]").count()


def click_link(page, name, container="body"):
    check_layout(page)
    page.locator(container).get_by_role("link", name=name, exact=True).first.click()


def read_download(page, button_name):
    with page.expect_download() as download:
        page.get_by_role("button", name=button_name).click()
    return list(csv.DictReader(download.value.path().read_text(encoding="utf-8-sig").splitlines()))


def test_batch_has_a_result_for_each_file_and_the_gallery_lists_them(page, workbench, tmp_path):
    paths = [write_photo(tmp_path / f"in/sub/{page.seed}b{n}.png", COLOURS["Rust"], [page.seed, n]) for n in range(2)]
    shutil.copy(paths[0], tmp_path / "in" / f"{page.seed}bcopy.png")
    write_file(tmp_path / "in" / "notes.txt", "no image")
    write_file(tmp_path / "in" / ".DS_Store", "hidden")
    page.goto("/")
    expect(page.locator("#upload-crop option")).to_have_text(["not given", "apple", "pear"])
    page.select_option("#upload-crop", label="pear")
    page.set_input_files("#directory", tmp_path / "in")
    expect(page.locator("#batch-status")).to_have_text("3 of 4 files diagnosed, 1 failed. Crop: pear")
    expect(page.locator("#upload-crop")).to_have_value("")
    expect(page.locator("progress")).to_have_count(0)
    page.reload()
    expect(page.locator(".tile .error")).to_contain_text("is not an image")
    page.locator("a.tile").first.click()
    click_link(page, "Next")
    expect(page.get_by_text("2 of 3")).to_be_visible()

    page.route("**/api/predict", lambda route: route.abort())
    page.evaluate(DROP_SCRIPT, [[path.name, list(path.read_bytes())] for path in paths])
    expect(page.locator(".tile .error").first).to_contain_text("The server does not respond")
    page.unroute("**/api/predict")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#batch-status")).to_have_text("2 of 2 files diagnosed")

    click_link(page, "Predictions")
    total = workbench.client.get("/api/predictions").json()["total"]
    expect(page.locator(".tile")).to_have_count(48)
    click_link(page, "Next")
    expect(page.locator(".tile")).to_have_count(total - 48)
    expect(page.locator(".tile img").first).to_have_js_property("naturalWidth", 48)  # a photo of `predict`
    page.fill("#name", f"{page.seed}b")
    expect(page.locator("#photo-count")).to_have_text("2 photos")
    expect(page.locator("#name")).to_be_focused()
    expect(page.locator(".tile", has_text="bcopy.png")).to_contain_text("b0.png")
    assert len(read_download(page, "Download CSV")) == 3
    page.route("**/api/predictions?*", lambda route: route.abort())
    page.select_option("#corrected", label="no")
    expect(page.get_by_role("alert")).to_contain_text("The server does not respond")
    expect(page.locator(".tile")).to_have_count(0)
    page.unroute("**/api/predictions?*")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".tile")).to_have_count(2)


def test_result_shows_regions_takes_statements_and_is_corrected(page, workbench, tmp_path):
    page.goto("/")
    page.set_input_files("#photos", write_photo(tmp_path / "leaf.png", COLOURS["Rust"], [page.seed, 9]))
    expect(page.locator("#answer")).to_contain_text(MARKUP)
    for selector in ("#answer", ".photo"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)
    for status, name in (("observed", "brown spot"), ("not_observed", "halo"), ("expected", "pustule")):
        expect(page.locator(f".symptom.{status} a")).to_have_text([name])
    expect(page.get_by_role("heading", name="Advice", exact=True)).to_be_visible()
    expect(page.locator(".region text")).to_have_text(["1", "2", "3"])
    page.get_by_role("button", name="Show brown spot").click()
    expect(page.locator(".region text")).to_have_text(["1", "3"])
    page.reload()
    expect(page.locator(".region.selected")).to_have_count(2)
    page.get_by_role("button", name="lesion probability").click()
    expect(page.locator(".photo img")).to_have_attribute("src", re.compile("^data:"))

    page.locator("#symptoms").get_by_role("button", name="pustule: No").click()
    expect(page.locator(".symptom.given").get_by_role("button", name="pustule: No", pressed=True)).to_be_focused()
    for count, name in enumerate(("wilt", "erwinia"), 2):  # a symptom that is not on the page, and a cause
        page.select_option("#concept", label=name)
        page.locator(".picker button").first.click()
        expect(page.locator(".symptom.given")).to_have_count(count)
    page.select_option("#crop", label="apple")
    expect(page.get_by_role("alert")).to_contain_text("is impossible")
    expect(page.locator("#crop")).to_have_value("")
    page.go_back()
    expect(page.locator(".symptom.given a")).to_have_text(["no pustule", "wilt"])
    expect(page.get_by_role("alert")).to_have_count(0)
    page.locator(".symptom.given").get_by_role("button", name="wilt: Yes").click()
    expect(page.locator(".symptom.given")).to_have_count(1)

    page.fill("#author", MARKUP)
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator("#review .correction")).to_contain_text([f"rust {MARKUP}; no pustule {MARKUP}"])
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#review .correction")).to_have_count(0)
    assert page.evaluate("document.activeElement.closest('#review')")
    page.select_option("#label", label="blight")
    page.get_by_role("button", name="Correct", exact=True).click()
    expect(page.locator("#review .correction")).to_contain_text(["blight; no pustule"])
    assert corrections.list_corrections(workbench.run)[-1]["label"] == "blight;not has symptom: pustule"

    page.locator("#symptoms").get_by_text("SPARQL").click()
    click_link(page, "Which symptoms did the user state to be present or absent?")
    expect(page.locator("#answers")).to_contain_text("pustule")
    page.go_back()
    page.set_input_files("#photos", write_photo(tmp_path / "sky.png", (250, 250, 255), 0))
    expect(page.locator("#answer")).to_have_text("diseased, not one I know")
    expect(page.get_by_role("heading", name="Advice", exact=True)).to_be_hidden()


def test_review_queue_leads_to_retraining(page, workbench, monkeypatch):
    comparison = {"validation": {"n": 8, "before": 0.5, "after": 0.75, "error": 0.153}, "corrections": None}
    command = [sys.executable, "-S", "-c", f"print({json.dumps({'comparison': comparison})!r})"]
    monkeypatch.setattr("ontoleaf.server.retraining.JOB_COMMAND", command)
    page.goto("/#review")
    page.locator("#queue .tile").first.click()
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator("#review .correction")).to_have_count(1)
    page.get_by_role("button", name="Next in the queue").click()
    expect(page.locator("#review .correction")).to_have_count(0)
    click_link(page, "Review")
    with page.expect_response(lambda response: response.request.method == "POST"):
        page.get_by_role("button", name=re.compile("Retrain with [1-9]")).click()
    expect(page.locator("#retraining td")).to_have_text(["validation images (8)", "50.0%", "75.0% ± 15.3"])
    command[-1] = "raise SystemExit('The disk is full.')"
    page.get_by_role("button", name="Retrain").click()
    expect(page.get_by_role("alert")).to_contain_text("The disk is full.")
    expect(page.locator("#retraining td")).to_have_count(0)


def test_ontology_is_searched_explained_and_watched(page, workbench):
    write_turtle(workbench.directory, ONTOLOGY)
    page.goto("/#ontology")
    expect(page.locator(".matrix th[scope=col]")).to_have_count(len(workbench.run.bundle.concepts))
    page.get_by_title("blight, has symptom: ooze").click()
    expect(page.locator("#why")).to_contain_text("Blight SubClassOf 'has symptom' some Ooze")
    expect(page.locator(".matrix th[scope=row]").first).to_be_in_viewport(ratio=0.9)
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.locator("#why h3")).to_contain_text("pustule: not listed")
    page.fill("#search", "brown")
    click_link(page, "brown spot", "#matches")
    expect(page.locator(".tile").first).to_be_visible()
    click_link(page, "blight", "#relations")
    expect(page.locator("#neighbourhood")).to_contain_text(MARKUP)
    write_turtle(workbench.directory, ONTOLOGY.replace(":Blight a", ":Fire a").replace(":Ooze ]", ":Wilt ]"))
    page.get_by_role("link", name="test.ttl was edited").click()
    expect(page.get_by_role("heading", name="Labels removed (1)")).to_be_visible()
    expect(page.locator("#changed-status")).to_have_text(
        re.compile(r"^\s*[1-9]\d of \d+ photos would get another result.\s*$")
    )

    click_link(page, "Alerts")
    expect(page.locator("#alerts")).to_contain_text("photos have no severity")
    click_link(page, "scab", "#alerts")
    expect(page.locator("#photo-count")).to_have_text("14 photos")
    click_link(page, "Report")
    expect(page.get_by_role("heading", name="For the ontologist")).to_be_visible()


def test_sparql_keeps_the_query_pages_results_and_locates_errors(page):
    def run_query(text):
        page.fill(".cm-content", text)
        page.keyboard.press("Control+Enter")

    page.goto("/#sparql")
    page.fill(".cm-content", "SELECT ?label { ?label a ol:Label }")
    click_link(page, "Diagnose")
    click_link(page, "SPARQL")
    page.click("#run-query")
    click_link(page, "scab", "#answers")
    expect(page.get_by_role("heading", name="scab", exact=True)).to_be_visible()
    page.go_back()
    numbers = " ".join(map(str, range(35)))
    run_query(f"SELECT * {{ VALUES ?a {{ {numbers} }} VALUES ?b {{ {numbers} }} }}")
    expect(page.locator("#answers")).to_contain_text("1,225 rows")
    assert len(read_download(page, "Download CSV")) == 1225
    page.goto(page.url + "&offset=1200")
    expect(page.locator("#answers tbody tr")).to_have_count(25)
    for text, expected in (
        ("SELECT * {\n ?s a ol:Label\n ?a ?b ?c }\nLIMIT 3", "Line 3, column 2: unexpected “?a”"),
        ("SELECT * {\n ?s no:p ?o }", "Line 2, column 5: the prefix “no:” is not declared"),
        ("SELECT * { ?s ?p ?o\n FILTR(?s) }", "Line 2, column 2: unexpected “FILTR”"),
    ):
        run_query(text)
        expect(page.locator("#answers")).to_contain_text(expected)
    assert page.evaluate("getSelection().toString()") == "FILTR"
    page.go_back()
    expect(page.locator(".cm-content")).to_contain_text("no:p")


def test_prediction_set_is_shown_with_its_coverage(page, workbench, leaf_directory):
    result = upload_photo(workbench.client, leaf_directory / "Rust" / "0.png").json()
    workbench.client.service.recent_results.clear()
    page.goto(f"/#result?prediction={result['prediction']}")
    expect(page.locator("#prediction-set")).to_have_text(
        f"Candidates at 90% coverage: {'; '.join(result['prediction_set'])}"
    )
