"""The page as a reader uses it, in headless Chromium and Firefox."""

import base64
import csv
import io
import json
import random
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from caption_metrics.metric import Metric
from datamodules.dataset import Dataset
from datamodules.preparation.pipeline import prepare
from guidecap.evaluation.loading import load_model
from guidecap.report.attention_plot import DARKEST, HAZE, spotlight
from guidecap.report.explanation import explain
from guidecap.report.page import write_report
from guidecap.runs.metrics_file import read_metrics
from lightning_modules.blocks.attention import AttentionWeights

pytestmark = pytest.mark.slow

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FIREFOX = shutil.which("firefox")
MARKUP = "</script><!--<img src=x onerror=alert(1)> {{ 7*7 }} &amp; é 犬"
LONG = "review_net_with_a_guiding_network_and_a_name_that_a_sweep_made_up_lr0.0005"

in_both_browsers = pytest.mark.parametrize("browser", ["chromium", "firefox"])


@pytest.fixture(scope="module")
def launch():
    api = pytest.importorskip("playwright.sync_api")

    @cache
    def start(browser):
        if browser == "chromium" and CHROMIUM:
            return playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        if browser == "firefox" and FIREFOX:
            prefs = {"browser.sessionhistory.max_total_viewers": 0}  # Back then has to rebuild the page.
            return playwright.firefox.launch(
                executable_path=FIREFOX, channel="moz-firefox", firefox_user_prefs=prefs
            )
        pytest.skip(f"{browser} is not on the PATH")

    with api.sync_playwright() as playwright:
        yield start


@pytest.fixture
def browser():
    return "chromium"


@pytest.fixture
def visit(launch, browser):
    """Opens a report. Any error, alert or request for another file fails the test."""
    page, problems = launch(browser).new_page(viewport={"width": 1280, "height": 900}), []
    page.set_default_timeout(30_000)
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message))
    page.on("dialog", lambda dialog: (problems.append(dialog), dialog.dismiss()))
    page.on(
        "request",
        lambda sent: sent.url.startswith("data:") or sent.is_navigation_request() or problems.append(sent),
    )

    def go(path, view=""):
        page.goto(path.as_uri() + view)
        return page

    yield go
    page.close()
    assert problems == []


@pytest.fixture
def opened(visit, tmp_path):
    def write_and_open(paths, **options):
        write_report(paths, tmp_path / "report.html", pictures=500, diagnosis=False, **options)
        return visit(tmp_path / "report.html")

    return write_and_open


@pytest.fixture(scope="module")
def runs_report(trained, tmp_path_factory):
    """Two seeds of a method without attention, a long name, and a run that borrowed a stage."""
    review, out = trained("ltg-review-net"), tmp_path_factory.mktemp("report") / "runs.html"
    borrower = trained("mil-soft-attention", f"attributes.source={review}")
    seeds = [f"hsg={run}" for run in (trained("fc-hsg"), trained("fc-hsg", "seed=7"))]
    write_report([*seeds, f"{LONG}={review}", f"mil={borrower}"], out, pictures=500)
    return out


@pytest.fixture(scope="module")
def files_report(tmp_path_factory):
    """The first three images tell the systems apart. On the other twelve they all write the same."""
    folder = tmp_path_factory.mktemp("report")
    references = {
        "a.jpg": ["A man rides a brown horse."],
        "b.jpg": ["A woman feeds two ducks."],
        "c.jpg": ["Horses graze (far away) by the farmer’s barn."],
    } | {f"{at}.png": [f"one thing{'s' * at} sits there"] for at in range(12)}
    same = [f"one thing{'s' * at}" for at in range(12)]
    given = results(
        folder,
        references,
        old=["a man rides a brown horse", "some birds", "a brown field", *same],
        new=["a dog", "a woman feeds two ducks", "a brown field", *same],
        third=["a dog", "some birds", "horses graze far away by the farmer's barn", *same],
    )
    write_report(**given, out=folder / "files.html", pictures=500)
    return folder / "files.html"


def choose(page, **menus):
    for name, label in menus.items():
        page.locator(f"#controls [name={name}]").select_option(label=label)


def saved_csv(page):
    with page.expect_download() as download:
        page.click("#download")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def is_uncovered(locator):
    return locator.evaluate(
        """node => {
            const {x, y, width, height} = node.getBoundingClientRect();
            return node.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        }"""
    )


def is_on_screen(locator):
    """All of it, and not cut off by a box that scrolls sideways."""
    return locator.evaluate(
        """node => {
            const {left, top, right, bottom} = node.getBoundingClientRect();
            const edge = node.closest(".scrolls")?.getBoundingClientRect().right ?? innerWidth;
            return right > left && left >= 0 && top >= -1 && right <= edge + 1 && bottom <= innerHeight + 1;
        }"""
    )


def table_rows(table):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    return {key: values for key, *values in table.locator("tbody tr").evaluate_all(cells)}


def settle(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def pixels(canvas):
    url = canvas.evaluate("canvas => canvas.toDataURL()")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")) / 255


def shown(page):
    return page.locator(".entry").evaluate_all("entries => entries.map(entry => entry.dataset.id)")


def results(folder, references, **systems):
    """A caption file, and a results file for each system's list of captions."""
    images = [
        {"imgid": at, "filename": file, "split": "test", "sentences": [{"raw": text} for text in texts]}
        for at, (file, texts) in enumerate(references.items())
    ]
    (folder / "references.json").write_text(json.dumps({"images": images}))
    for name, captions in systems.items():
        rows = [{"image_id": at, "caption": caption} for at, caption in enumerate(captions)]
        (folder / name).write_text(json.dumps(rows))
    return {"paths": [folder / name for name in systems], "references": [folder / "references.json"]}


@pytest.fixture(scope="module")
def imported(scenes_data, tmp_path_factory):
    """Gives the scenes with random features of a shape, and a folder of wide, blue pictures."""

    def make(shape, boxes=False):
        folder, chance = tmp_path_factory.mktemp("imported"), np.random.default_rng(0)
        for name in ("x_att", "images", *["x_box"] * boxes):
            (folder / name).mkdir()
        for image in Dataset(scenes_data).images:
            Image.new("RGB", (120, 80), "blue").save(folder / "images" / image.file)
            np.savez(folder / "x_att" / f"{image.id}.npz", feat=chance.normal(size=shape).astype("f4"))
            if boxes:
                corners = chance.uniform(0, 0.5, (shape[0], 2))
                np.save(
                    folder / "x_box" / f"{image.id}.npy", np.hstack([corners, corners + 0.4]).astype("f4")
                )
        captions, features = scenes_data.parent / "captions.json", sorted(folder.glob("x_*"))
        prepare(folder / "data", captions=[captions], features=features, images=folder / "images")
        return folder / "data"

    return make


@pytest.mark.parametrize(
    ("preset", "shape", "kind"), [("updown", (5, 12), "box"), ("review-net", (2, 3, 12), "cell")]
)
def test_a_word_lights_the_picture_as_the_plot_does(
    opened, trained, imported, monkeypatch, preset, shape, kind
):
    plain_forward = AttentionWeights.forward  # Sharpened, as three steps of training leave attention even.
    data = imported(shape, boxes=kind == "box")
    run = trained(preset, f"data={data}")
    monkeypatch.setattr(
        AttentionWeights, "forward", lambda *inputs: (10 * plain_forward(*inputs).log()).softmax(dim=1)
    )
    page = opened([run], images=data.parent / "images")
    entry = page.locator(".entry").nth(1)
    words, canvas, dataset = entry.locator(".word"), entry.locator("canvas"), Dataset(data)
    caption = " ".join(words.all_inner_texts()).removesuffix(" <end>")
    [found] = explain(load_model(run), [dataset.features(dataset.indices("test")[1])], [caption])
    plain = pixels(canvas)
    assert (plain == (0, 0, 1)).all()

    words.nth(1).click()
    page.mouse.move(0, 0)

    dark, _, lit = pixels(canvas).transpose(2, 0, 1)
    expected = DARKEST + (1 - DARKEST) * spotlight(found, found.attention[1], lit.shape[::-1])
    assert expected.std() > 0.1
    assert np.quantile(abs(lit - expected), 0.9) < 0.02  # The rest is the outline, and the boxes' edges.
    assert np.quantile(abs(dark - HAZE * expected), 0.9) < 0.02
    readout = entry.locator(".readout").inner_text()
    assert f"{found.attention[1].max():.0%} of attention is on the outlined {kind}" in readout
    if found.thought_attention is not None:
        assert f"Review step {found.thought_attention[1].argmax() + 1} " in readout

    words.nth(1).press("Enter")
    assert (pixels(canvas) == plain).all()

    canvas.click()
    steps = 0 if found.review_attention is None else len(found.review_attention)
    assert page.locator("dialog[open] canvas").count() == len(found.words) + steps
    page.reload()
    page.get_by_role("button", name="Close").click()
    assert page.locator("dialog").is_hidden()


def test_features_without_boxes_say_why_nothing_is_lit(opened, trained, imported):
    data = imported((5, 12))
    page = opened([trained("updown", f"data={data}")], images=data.parent / "images")
    page.locator(".word").first.hover()
    assert "no boxes" in page.locator(".readout").first.inner_text()


@in_both_browsers
def test_each_method_shows_its_own_diagnostics_and_stages(visit, runs_report, trained):
    page = visit(runs_report, f"#run=hsg&against={LONG}")

    stages = dict.fromkeys(load_model(trained("fc-hsg", *seed)).trained_until for seed in ([], ["seed=7"]))
    assert f"2 runs, {' and '.join(stages)}, beam 5".replace("_", "-") in page.inner_text("#comparison")
    assert "The teacher" in page.locator("#diagnosis .panel").first.inner_text()
    entry = page.locator(".entry").first
    _, hsg, ltg, mil = entry.locator(".run").all()
    assert hsg.locator(".name").inner_text() == "hsg · seed 7"
    assert "state loss (diagnostic)" in hsg.inner_text() and "state loss" not in ltg.inner_text()
    assert ltg.locator(".guide > :first-child").all_inner_texts() == ["guide", "review guide"]
    assert mil.locator(".guide > :first-child").all_inner_texts() == ["attributes"]
    hsg.locator(".word").last.hover()
    readout = entry.locator(".readout").inner_text()
    assert "fc-hsg has no attention" in readout and "with 0.00 still to come" in readout
    assert entry.locator(".notice").is_visible()

    tabs = page.locator("#stages button")
    assert tabs.all_inner_texts()[-2:] == ["Cross-entropy", "Self-critical"]
    for tab in tabs.all():
        tab.click()
        titles = page.locator(".chart figcaption").all_text_contents()
        assert titles and not set("/_") & set("".join(titles))
    page.get_by_role("button", name="Attributes", exact=True).click()
    assert "mil took this stage from" in page.locator("#legend").inner_text()


def test_a_guided_run_shows_its_words_its_retrieved_captions_and_its_gates(opened, trained):
    entry = (
        opened([trained("ltg-plus", "guides=[neighbours: {count: 4}, attributes]")]).locator(".entry").first
    )
    assert entry.locator(".guide > :first-child").all_inner_texts() == ["neighbours", "attributes"]
    assert "neighbours found" in entry.locator(".retrieved").inner_text()
    assert entry.locator(".retrieved q").count() == 3
    entry.locator(".word").first.hover()
    assert re.search(
        r"Gates: neighbours -?0\.\d\d, attributes -?0\.\d\d", entry.locator(".readout").inner_text()
    )


def test_only_the_settings_that_differ_between_the_chosen_two_are_shown(visit, runs_report):
    page = visit(runs_report)
    choose(page, run="hsg · seed 7", against="mil")
    assert "method\tfc-hsg\tmil-soft-attention" in page.locator("#pair-settings").inner_text()
    page.locator("#controls [name=against]").select_option(index=1)
    assert page.locator("#pair-settings tbody th").all_inner_texts() == ["seed"]


def test_a_warm_start_and_each_run_of_a_group_show_among_the_settings(opened, trained):
    source = trained("soft-attention")
    warm = trained("updown", f"init={source}", "cross_entropy.ema=0.9")
    other = trained("soft-attention", "seed=7", "cross_entropy.learning_rate=0.003", "search.beam=2")
    page = opened([f"cold={source}", f"cold={other}", f"warm={warm}"])
    choose(page, run="cold", against="warm")
    page.click("#settings > summary")

    for place in ("#all-settings", "#pair-settings"):
        rows = table_rows(page.locator(f"{place} table").first)
        assert rows["init"][0] == "not set" != rows["init"][1]
        assert rows["cross_entropy.ema"] == ["0.0", "0.9"]
        assert rows["cross_entropy.learning_rate"][0] == "0.01 (seed 0)\n0.003 (seed 7)"
        assert "model.hidden" not in rows and "self_critical.epochs" not in rows
        assert ": self_critical" in page.locator(f"{place} summary").inner_text()
    assert "beam 3 and 2" in page.locator("#comparison").inner_text()
    assert "beam=3 and 2" in page.locator("#statistics").text_content()


@pytest.fixture(scope="module")
def long_report(trained, tmp_path_factory):
    """2,000 rows of a loss that spikes, has a NaN and ends as infinity, beside a run of two rows."""
    folder = tmp_path_factory.mktemp("long")
    losses = dict.fromkeys(range(1, 2001), 10) | {20: 4, 503: 90, 1005: "nan"}
    losses |= dict.fromkeys(range(1501, 2001), "inf")
    for name, logged in {"long": losses, "short": {20: 15.138, 1000: "nan"}}.items():
        run = shutil.copytree(trained("ltg-review-net"), folder / name)
        rows = [f"cross_entropy,1,{step},{step},{loss},nan\n" for step, loss in logged.items()]
        (run / "metrics.csv").write_text(
            "stage,epoch,step,stage_step,train/loss,train/words\n" + "".join(rows)
        )
    write_report([folder / "long", folder / "short"], folder / "long.html", pictures=0, diagnosis=False)
    return folder / "long.html"


@in_both_browsers
def test_a_long_curve_says_what_it_averages_and_shows_its_spikes_and_nan(visit, long_report):
    page = visit(long_report)
    chart = page.locator('[data-metric="train/loss"]')
    chart.scroll_into_view_if_needed()
    settle(page)
    area, canvas = chart.locator(".u-over").bounding_box(), chart.locator("canvas").bounding_box()

    def readout(step):
        page.mouse.move(area["x"] + area["width"] * step / 2000, area["y"] + 50)
        settle(page)
        return " ".join(chart.locator(".values").inner_text().split())

    def is_blue_near_the_top(step):
        x, y = round(area["x"] - canvas["x"] + area["width"] * step / 2000), round(area["y"] - canvas["y"])
        red, _, blue = pixels(chart.locator("canvas"))[y - 3 : y + 40, x - 2 : x + 3].transpose(2, 0, 1)
        return (blue - red > 0.5).any()

    assert [is_blue_near_the_top(step) for step in (250, 510, 750, 1010, 1800)] == [0, 1, 0, 1, 1]
    assert "Steps 501 to 510, epoch 1 long mean 18 " in readout(510)
    assert "highest 90 at step 503" in readout(510)
    assert "mean 10 " in readout(1010) and "NaN at step 1,005" in readout(1010)
    assert "long ∞ ∞ in 10 rows from step 1,791" in readout(1800)
    assert "short NaN At step 1,000" in readout(1000)
    for key in ("Home", "ArrowRight"):
        chart.get_by_role("slider").press(key)
    assert chart.get_by_role("slider").get_attribute("aria-valuetext") == (
        "Steps 11 to 20, epoch 1; long mean 9.4 Lowest 4 at step 20, highest 10 at step 11.; "
        "short 15.138 At step 20."
    )
    assert page.locator('[data-metric="train/words"]').is_visible()  # It has nothing but NaN.
    assert page.locator("#means-note").is_visible() and page.locator("#not-finite-note").is_visible()


@in_both_browsers
def test_a_chart_reads_out_every_run_to_the_mouse_and_the_keyboard(visit, runs_report, trained):
    page = visit(runs_report, "#stage=cross_entropy")
    chart = page.locator('[data-metric="val/loss"]')
    runs = [trained("fc-hsg"), trained("fc-hsg", "seed=7"), trained("ltg-review-net")]
    logged = [
        row["val/loss"]
        for run in runs
        for row in read_metrics(run / "metrics.csv")
        if row["stage"] == "cross_entropy" and "val/loss" in row
    ]

    def values():
        return [float(text) for text in chart.locator(".values div b").all_inner_texts()]

    chart.locator(".u-over").hover()
    assert values()[:3] == pytest.approx(logged, rel=1e-4)
    dashes = page.locator("#legend line").evaluate_all(
        "lines => lines.map(line => line.getAttribute('stroke-dasharray'))"
    )
    assert len(set(dashes)) == 4

    page.locator("#legend input").first.uncheck()
    page.reload()
    chart.get_by_role("slider").press("End")
    assert values()[:2] == pytest.approx(logged[1:], rel=1e-4)


@in_both_browsers
def test_any_two_systems_can_be_set_against_each_other(visit, files_report):
    page = visit(files_report)

    assert "Text only" in page.locator("#key").inner_text() and page.locator("#training").is_hidden()
    choose(page, run="new", against="third")
    assert "new wins on 1 image, loses on 1 image and ties on 13" in page.locator("#tally").inner_text()
    for order, ids in [("Largest wins of new", ["1"]), ("Largest losses of new", ["2"])]:
        choose(page, order=order)
        assert shown(page) == ids
    choose(page, order="Lowest CIDEr of new")
    assert set(shown(page)[:2]) == {"0", "2"} and "1" not in shown(page)
    choose(page, run="old")
    assert set(shown(page)[:2]) == {"1", "2"} and "0" not in shown(page)


def test_the_page_gives_the_verdict_the_tests_and_the_tables_of_compare(visit, files_report, guidecap):
    folder, page = files_report.parent, visit(files_report)
    command = [
        "compare",
        *(folder / name for name in ("old", "new", "third")),
        "--references",
        folder / "references.json",
    ]
    assert " ".join(guidecap(*command).out.split()).startswith(page.locator("#verdict").inner_text())

    pair = json.loads(guidecap(*command, "--json").out)["pairs"][-1]
    gap = pair["differences"]["CIDEr"]
    choose(page, run=pair["against"], against=pair["system"])
    expected = [f"{-100 * gap['interval'][1]:+z.1f} to {-100 * gap['interval'][0]:+z.1f}".replace("-", "−")]
    expected += [f"{gap[key]:.3f}" for key in ("p_value", "holm_p_value")]
    assert page.locator("#pair tbody tr").first.locator("td").all_inner_texts()[3:] == expected

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    for style in ("Markdown", "LaTeX", "CSV"):
        page.get_by_role("button", name=style, exact=True).click()
        page.get_by_text(f"Copied as {style}").wait_for()
        assert (
            page.evaluate("navigator.clipboard.readText()")
            == guidecap(*command, "--format", style.lower()).out
        )


@in_both_browsers
def test_search(visit, files_report):
    page = visit(files_report)
    for scope, query, ids in [
        ("Anywhere", "MAN", "0"),
        ("Anywhere", "horse", "02"),
        ("Anywhere", '"horse"', "0"),
        ("Anywhere", "“brown field”", "2"),
        ("Anywhere", "field brown", "2"),
        ("Anywhere", '"field brown"', ""),
        ("Anywhere", "(far", "2"),
        ("Anywhere", "b.jpg", "1"),
        ("Anywhere", ".* \\ [", ""),
        ("In references", "brown", "0"),
        ("In references", "farmer's", "2"),
    ]:
        choose(page, scope=scope)
        page.fill("[name=search]", query)
        assert shown(page) == list(ids), query
        assert ("No image matches" in page.locator("#absent").inner_text()) == (not ids)
    assert page.locator("mark").all_inner_texts() == ["farmer’s"]


@in_both_browsers
def test_search_ignores_accents_and_punctuation_and_takes_numbers_whole(opened, tmp_path):
    texts = [
        "12 dogs run",
        "2 dogs, running",
        "un cafe\u0301 à Łódź",
        "Straße cafe",
        "2.5 dogs?",
        "ガラスと犬",
        "कुत्ता",
    ]
    references = {f"COCO_000{name}.jpg": [text] for name, text in zip(range(771, 778), texts, strict=True)}
    page = opened(**results(tmp_path, references, only=["x"] * len(texts)))
    for query, ids, marks in [
        ('"2 dogs"', "1", ["2 dogs"]),
        ('"5 dogs"', "", []),
        ("773", "2", ["000773"]),
        ("cafe", "23", ["café", "cafe"]),
        ("CAFÉ lodz", "2", ["café", "Łódź"]),
        ("strasse", "3", ["Straße"]),
        ("running, dogs", "1", ["dogs", "running"]),
        ("running,dogs .", "1", ["dogs", "running"]),
        ('"dogs running"', "1", ["dogs, running"]),
        ('"dogs, run"', "0", ["dogs run"]),
        ("?", "4", ["?"]),
        ("犬、ガラス", "5", ["ガラス", "犬"]),
        ("カラス", "", []),  # Another word, though it differs only by a mark.
        ("कत्ता", "", []),
    ]:
        page.fill("[name=search]", query)
        assert (shown(page), page.locator("mark").all_inner_texts()) == (list(ids), marks), query


def test_an_order_that_hides_matches_says_so_and_can_be_left(visit, files_report):
    page = visit(files_report, "#run=new&against=third&order=differ&search=thing")
    assert (
        page.locator("#absent").inner_text().startswith("This order leaves out ties, which hides 12 matching")
    )
    page.click("#absent button")
    assert len(shown(page)) == 12 and page.locator("#absent").inner_text() == ""

    visit(files_report, "#run=new&against=third&order=wins")
    assert shown(page) == ["1"] and "ties and losses, which hides 14 images" in page.inner_text("#absent")


@in_both_browsers
@pytest.mark.parametrize("width", [1280, 400])
def test_the_address_opens_at_the_clicked_word(visit, runs_report, width):
    page = visit(runs_report)
    page.set_viewport_size({"width": width, "height": 600})
    page.click("#settings > summary")
    entry = page.locator(".entry").nth(6)
    word = entry.locator(".word").last
    for each in (page.locator(".word").first, entry.locator(".word").first, word):
        each.press("Enter")
    address, readout = page.evaluate("location.href"), entry.locator(".readout").inner_text()

    for leave_and_return in [
        page.reload,
        lambda: (page.goto("about:blank"), page.goto(address)),
        lambda: (visit(runs_report, "#at=scores"), settle(page), page.goto(address)),  # In the same tab.
    ]:
        leave_and_return()
        settle(page)
        assert word.get_attribute("aria-pressed") == "true" and is_uncovered(word)
        assert entry.locator(".readout").inner_text() == readout
        assert page.locator(".word[aria-pressed=true]").count() == 2
        assert page.locator("#all-settings").is_visible()

    page.locator("#stages button").first.click()
    address = page.evaluate("location.href")
    page.goto("about:blank")
    page.goto(address)
    assert is_on_screen(page.locator("#stages"))


@in_both_browsers
def test_the_closeup_holds_the_page_still_and_back_closes_it(visit, runs_report):
    page = visit(runs_report)
    page.set_viewport_size({"width": 400, "height": 500})
    dialog, frame = page.locator("dialog"), page.locator(".frame").nth(3)
    steps = page.evaluate("history.length")

    for close in [
        lambda: page.evaluate("history.back()"),
        lambda: page.keyboard.press("Escape"),
        page.get_by_role("button", name="Close").click,
    ]:
        frame.click()
        place = page.evaluate("scrollY")
        for x in (200, 2):  # Over it and beside it.
            page.mouse.move(x, 250)
            page.mouse.wheel(0, 9000)
            page.mouse.wheel(0, 9000)
        page.wait_for_function("() => document.querySelector('dialog').scrollTop > 0")
        close()
        page.wait_for_function("() => !location.hash.includes('image=')")
        settle(page)
        assert dialog.is_hidden() and page.evaluate("scrollY") == pytest.approx(place, abs=1)

    page.evaluate("history.forward()")
    dialog.wait_for()
    page.keyboard.press("Escape")
    page.wait_for_function("() => !location.hash.includes('image=')")
    # Four openings have made one step, which is now ahead.
    assert page.evaluate("[history.length, history.state]") == [steps + 1, None]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_closeup_has_an_edge(visit, runs_report, scheme):
    page = visit(runs_report)
    page.emulate_media(color_scheme=scheme)
    page.locator(".frame").first.click()
    box = page.locator("dialog").bounding_box()
    across = {"x": box["x"] - 4, "y": box["y"] + box["height"] / 2, "width": 8, "height": 1}
    greys = np.asarray(Image.open(io.BytesIO(page.screenshot(clip=across))).convert("L"))
    assert np.ptp(greys) > 100


@in_both_browsers
def test_the_view_survives_back_a_reload_and_sharing(visit, files_report, browser):
    page = visit(files_report)
    choose(page, run="new", scope="In new", order="Highest CIDEr of new")
    page.fill("[name=search]", "a")
    address = page.evaluate("location.href")

    for leave_and_return in [
        lambda: (page.goto("about:blank"), page.go_back()),
        page.reload,
        lambda: (page.goto("about:blank"), page.goto(address)),
    ]:
        leave_and_return()
        assert page.input_value("[name=search]") == "a"
        assert shown(page)[0] == "1" and len(shown(page)) == 3
    if browser == "chromium":  # Playwright is not told of Firefox's downloads.
        assert [row[0] for row in saved_csv(page)[1::3]] == shown(page)

    visit(files_report, "#run=gone&order=constructor&shown=x&stage=none&image=0")  # From another report.
    assert len(shown(page)) == 12


@in_both_browsers
@pytest.mark.parametrize("width", [1280, 400])
def test_a_caption_is_one_tab_stop_and_focus_stays_in_view(visit, runs_report, width):
    page = visit(runs_report)
    page.set_viewport_size({"width": width, "height": 600})
    entries, focused = page.locator(".entry"), page.locator(":focus")
    entries.nth(2).locator(".frame").focus()
    for caption in reversed(entries.nth(1).locator(".caption").all()):
        page.keyboard.press("Shift+Tab")
        settle(page)
        assert caption.locator(":focus").count() and is_uncovered(focused)
        assert is_uncovered(entries.nth(1).locator(".frame"))
    page.keyboard.press("ArrowRight")
    second = entries.nth(1).locator(".word").nth(1).inner_text()
    assert entries.nth(1).locator(".readout b").inner_text() == focused.inner_text() == second


@in_both_browsers
def test_show_more_keeps_the_place(visit, files_report):
    page = visit(files_report)
    page.locator("#more").press("Enter")
    assert page.locator(":focus").get_attribute("data-id") == "12" and len(shown(page)) == 15


@in_both_browsers
def test_a_narrow_screen_keeps_the_names_beside_the_scores(visit, runs_report):
    page = visit(runs_report)
    page.set_viewport_size({"width": 400, "height": 800})
    row = page.locator("#comparison tbody tr").first
    row.locator("td").last.scroll_into_view_if_needed()
    assert is_uncovered(row.locator("td").last) and is_uncovered(row.locator("th"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


@in_both_browsers
def test_a_narrow_screen_shows_every_difference_and_readout(visit, runs_report):
    page = visit(runs_report, f"#run=hsg&against={LONG}&stage=cross_entropy&open=all-pairs+more-charts")
    page.set_viewport_size({"width": 400, "height": 500})
    for selector in ("#comparison .difference", "#pairs td", "#pair > :first-child td"):
        assert page.locator(selector).count() > 2
        for cell in page.locator(selector).all():
            cell.evaluate("cell => scrollBy(0, cell.getBoundingClientRect().top - 20)")
            assert is_on_screen(cell), cell.inner_text()

    page.locator("#legend input").last.focus()
    for _ in range(6):
        page.keyboard.press("Tab")
        settle(page)
        assert page.locator("summary:focus").count() or is_on_screen(page.locator(".plot:focus .values"))


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_every_score_is_printed_on_a4(visit, runs_report):
    page = visit(runs_report)
    last_column = page.locator("#comparison td:last-child small").all_inner_texts()
    text = subprocess.check_output(["pdftotext", "-raw", "-l", "1", "-", "-"], input=page.pdf(format="A4"))
    for interval in last_column:
        assert interval.replace(" ", "") in "".join(text.decode().split())


@pytest.mark.parametrize(
    ("browser", "scheme", "width"),
    [("chromium", "dark", 1280), ("chromium", "light", 400), ("firefox", "light", 1280)],
)
def test_axe_finds_nothing(visit, runs_report, scheme, width):
    modules = shutil.which("npm") and subprocess.check_output(["npm", "root", "--global"], text=True).strip()
    if not (modules and (axe := Path(modules, "axe-core", "axe.min.js")).exists()):
        pytest.skip("needs `npm install --global axe-core`")
    page = visit(runs_report, "#search=test-0058+a")
    page.set_viewport_size({"width": width, "height": 900})
    if scheme == "dark":
        page.emulate_media(color_scheme="dark")
        assert page.evaluate("getComputedStyle(document.documentElement).colorScheme") == "dark"
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    page.evaluate(axe.read_text(encoding="utf-8") + ";0")
    found = "axe.run().then(found => found.violations.map(({id, nodes}) => [id, nodes[0].html]))"
    assert page.evaluate(found) == []
    page.locator(".frame").click()
    assert page.evaluate(found) == []


@pytest.mark.parametrize("seeds", [1, 3])
def test_only_several_seeds_colour_a_difference_as_one_of_methods(opened, tmp_path, seeds):
    references = {f"{at}.jpg": [f"a dog{at} and a cat{at}"] for at in range(30)}
    right = [texts[0] for texts in references.values()]
    files = {
        f"{name}{seed}": right[: count + seed] + ["a bird"] * (30 - count - seed)
        for name, count in {"good": 27, "poor": 2}.items()
        for seed in range(seeds)
    }
    given = results(tmp_path, references, **files)
    page = opened(**given | {"paths": [f"{path.name[:-1]}={path}" for path in given["paths"]]})

    judged = seeds > 1
    best, behind = page.locator(".difference").all_inner_texts()
    assert "*" in behind and ("these runs only" not in behind) == (best == "best") == judged
    for place in ("#comparison", "#pair"):
        assert bool(page.locator(f"{place} :is(.win, .loss, .best)").count()) == judged
    for place in ("#verdict", "#scores > .note >> nth=0", "#pair-note"):
        assert ("cannot judge the methods" not in page.inner_text(place)) == judged


def test_a_stage_that_improved_nothing_is_not_credited_with_the_score(opened, trained):
    run = trained("fc", "self_critical.learning_rate=1e-12")
    page = opened([run])
    assert "1 run, cross-entropy, beam 5" in page.inner_text("#comparison")
    assert "No step of self_critical improved on validation" in page.inner_text("#scores")


def test_what_a_score_hides_is_said_under_the_table(opened, tmp_path):
    references = {f"{at}.jpg": [f"a dog and {at} cats"] for at in range(30)}
    varied = [texts[0] for texts in references.values()]
    page = opened(**results(tmp_path, references, varied=varied, stuck=["a dog"] * 30))
    [note] = page.locator(".caution").all_inner_texts()
    assert note.startswith("stuck: ") and "a dog" in note


def test_a_metric_for_which_lower_is_better_turns_wins_round(opened, tmp_path):
    class Length(Metric):
        labels, lower_is_better = {"Length": "<Length>"}, ("Length",)

        def per_image(self, corpus):
            return {"Length": [len(caption.split()) / 100 for caption in corpus.captions]}

    references = {"a.jpg": ["a red dog runs"], "b.jpg": ["two cats"], "c.jpg": ["the bird sings"]}
    given = results(
        tmp_path,
        references,
        long=["a red dog runs", "cats", "the bird sings"],
        short=["a", "two cats", "the"],
    )
    page = opened(**given, metrics=[Length()], by="Length")

    assert (
        page.locator("#verdict")
        .inner_text()
        .startswith("Of these two runs, short has the lowest <Length> (1.3)")
    )
    assert page.locator('#comparison [data-metric="Length"] small').first.inner_text() == "1.0 to 2.0"
    choose(page, order="Largest wins of short")
    assert shown(page) == ["0", "2"] and page.locator(".gain.win").all_inner_texts() == ["−3.0", "−2.0"]
    choose(page, metric="CIDEr")
    assert shown(page) == ["1"] and saved_csv(page)[0][4:] == ["length_x100", "cider_x100"]


def test_captions_and_names_stay_text_in_the_page_and_its_csv(opened, tmp_path):
    files = ["<b onmouseover='x'>\"1.png", "=1+1.png"]
    for file in files:
        Image.new("RGB", (8, 8)).save(tmp_path / file)
    captions = [MARKUP, '=HYPERLINK("x"), a\nb']
    given = results(tmp_path, {file: [MARKUP, "a dog"] for file in files}, one=captions, two=captions)
    given["paths"][0] = f"@<i>one</i>={given['paths'][0]}"
    page = opened(**given, images=tmp_path, title=MARKUP)

    assert page.title() == page.locator("h1").inner_text() == MARKUP
    assert page.locator("#comparison .name").first.inner_text() == "@<i>one</i>"
    for selector, text in [(".caption", MARKUP), (".references li", MARKUP), (".file span", files[0])]:
        assert page.locator(selector).first.inner_text() == text
    page.locator(".frame").first.click()
    assert page.locator("dialog h2").inner_text() == files[0]
    page.keyboard.press("Escape")
    assert page.locator("img, i").count() == 0

    rows = [row[1:4] for row in saved_csv(page)]
    assert rows[1:5:3] == [[files[0], "'@<i>one</i>", MARKUP], [f"'{files[1]}", "two", f"'{captions[1]}"]]


def test_five_thousand_images_are_all_searched_and_few_are_built(opened, tmp_path):
    chance, words = random.Random(0), ["dog", "man", "red", "grass", "sits", "runs", "on", "with", "table"]

    def sentences(count):
        return [" ".join(chance.choices(words, k=6)) for _ in range(count)]

    references = {f"{at:012}.jpg": sentences(2) for at in range(5000)}
    for name in list(references)[:3]:
        Image.new("RGB", (640, 480)).save(tmp_path / name)
    given = results(tmp_path, references, old=sentences(5000), new=[*sentences(4999), "a zebra"])
    page = opened(**given, images=tmp_path, metrics=["cider"])

    assert len(shown(page)) == 12 and (tmp_path / "report.html").stat().st_size < 2e6
    page.click("#more")
    assert shown(page) == [str(at) for at in range(24)]
    page.fill("[name=search]", "zebra")
    assert shown(page) == ["4999"] and page.locator("#more").is_hidden()
    page.fill("[name=search]", "")
    page.check("[name=pictured]")
    assert shown(page) == ["0", "1", "2"]
