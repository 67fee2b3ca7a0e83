"""On a laptop's screen, no text is clipped, overprinted or faint, in either theme."""

import re
from pathlib import Path
from urllib.parse import urlencode

import pandas as pd
import pytest
import transformers
from playwright.sync_api import expect

import engine
from dashboard.charts import files
from dashboard.charts.summary import summary_figure
from dashboard.views import PAGES
from dashboard.widgets.navigation import TOOLS
from tests.conftest import write_pairs
from tests.dashboard.conftest import serving
from tests.engine.test_findings import example
from tests.tiny import save_tiny

PROBLEMS = Path(__file__).with_name("legibility.js").read_text(encoding="utf-8")
LAPTOP = {"width": 1280, "height": 720}
LONG_WORDS = [" internationalization", " WWWMMMWWWMMM", " responsibilities", "中华人民共和国"]
PROMPT = "".join(LONG_WORDS) + "猫很好"
DRAWN = """() => {
    const all = (selector) => [...document.querySelectorAll(selector)];
    const busy = "[data-stale=true], [data-testid=stSkeleton], [data-testid=stSpinner]";
    const moving = document.getAnimations().some((each) => each.playState === "running");
    const isFilled = (table) => table.closest("details:not([open])") || table.querySelector("th");
    return document.querySelector("[data-test-script-state=notRunning]")
        && !all(busy).length && !moving && document.fonts.status === "loaded"
        && all("[data-testid=stVegaLiteChart]").every((chart) => chart.querySelector("svg.marks"))
        && all("[data-testid=stDataFrame]").every(isFilled);
}"""


@pytest.fixture
def own_server(tmp_path, monkeypatch):
    """The address of a dashboard whose pages show no other test's runs."""
    monkeypatch.setenv("LAYERSCOPE_HOME", str(tmp_path / "store"))
    with serving(tmp_path / "store", tmp_path) as (_, address):
        yield address


def hard_cases(folder):
    """Runs with long names and tokens, and split characters. Returns their addresses."""
    model = save_tiny(folder / "a-model-with-a-long-name")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.add_tokens(LONG_WORDS)
    tokenizer.save_pretrained(model)
    data = pd.read_csv(write_pairs(folder / "pairs.csv"))
    data["label"] = [
        f"Complaint about a late or damaged delivery, type {n % 4}" for n in data.index
    ]
    settings = {"model": model, "progress": False}
    probes = [engine.probe(data=data, ks=[1, 2], n_splits=0, **settings).id for _ in range(5)]
    for number, run_id in enumerate(probes):
        engine.annotate(run_id, f"Support tickets of the last quarter, cleaned, attempt {number}")
    lens = engine.lens(train_tokens=512, eval_tokens=128, window=16, **settings).id
    sizes = {"n_calibration": 16, "n_evaluation": 4, "n_prefixes": 2, "ks": [4, 16]}
    frontier = engine.frontier(**sizes, **settings).id
    sizes = {"train_tokens": 2048, "eval_tokens": 512, "intervention_tokens": 128, "n_prefixes": 1}
    clt = engine.clt(features=32, active=12, **sizes, **settings).id
    for config in (
        engine.NeuronsConfig(probe=probes[0], n_random=2, eval_tokens=128),
        engine.TrajectoryConfig(lens=lens, prompt=PROMPT),
        engine.InvertConfig(frontier=frontier, prompt=PROMPT),
        engine.GraphConfig(clt=clt, prompt=3 * PROMPT),
    ):
        engine.run(config, progress=False)
    return [
        f"/probes?run={probes[0]}",
        f"/lens?run={lens}&from=0",
        f"/frontier?run={frontier}",
        f"/transcoder?run={clt}",
        f"/overview?{urlencode({'probe': probes}, doseq=True)}",
        f"/runs?{urlencode({'runs': probes}, doseq=True)}",
    ]


def problems_at(page, address):
    """What is hard to read on each tab of a page, and all the text of its charts."""
    page.goto(address)
    expect(page.get_by_role("button", name="Start run")).to_be_in_viewport()
    problems, texts = [], []
    tabs = page.get_by_test_id("stMain").get_by_role("tab")
    for number in range(max(1, tabs.count())):
        if number:
            tabs.nth(number).click()
            expect(page).to_have_url(re.compile("tab="))
            expect(
                page.get_by_role("tabpanel").get_by_test_id("stElementContainer").first
            ).to_be_visible()
        # In one step, since a page that starts to be drawn again fades.
        found = page.wait_for_function(f"({DRAWN})() && ({PROBLEMS})()", timeout=90_000)
        problems += [f"{page.url}: {problem}" for problem in found.json_value()]
        expect(page.get_by_test_id("stException")).to_have_count(0)
        texts += page.locator("svg.marks text").all_text_contents()
    return problems, texts


@pytest.mark.long
def test_every_page_and_tab_can_be_read(browser, own_server, tmp_path):
    addresses = ["/", *hard_cases(tmp_path), *(f"/{title.lower()}" for title in TOOLS)]
    for kind, shown in PAGES.items():
        name = "probe-italian" if kind == "probe" else kind
        addresses.append(f"/{shown.path}?run=example-{name}")
    problems, texts = [], []
    for theme in ("light", "dark"):
        with browser.new_context(base_url=own_server, viewport=LAPTOP, color_scheme=theme) as tab:
            page = tab.new_page()
            for address in addresses:
                found, shown = problems_at(page, address)
                problems += [f"{theme} {problem}" for problem in found]
                texts += shown
    assert not problems, "\n".join(problems)
    assert {"␣internationalization", "猫(2/3)", "Shuffled labels"} <= set(texts)


def test_the_summary_figure_can_be_read(browser):
    """Its tab shows it as a picture, whose text the test above cannot see."""
    figure = summary_figure(example("clt"), 0.15, example("frontier"))
    svg = files.svg(files.titled(figure, "Summary figure", {"Run": "A long name " * 20}))
    with browser.new_page(viewport=LAPTOP) as page:
        page.set_content(f'<div data-testid="stApp"><div data-testid="stVegaLiteChart">{svg}')
        assert page.locator("svg.marks text").count() > 100
        assert page.evaluate(PROBLEMS) == []


def test_each_kind_of_fault_is_found(browser):
    with browser.new_page(viewport=LAPTOP) as page:
        page.set_content("""<div data-testid="stApp">
            <p>Plain</p>
            <p style="opacity: 0.4">Pale</p>
            <p style="width: 30px; overflow-wrap: anywhere">Transcoder</p>
            <div data-testid="stMetric">
                <p style="width: 30px; overflow: hidden; white-space: nowrap">Long title</p>
                <p>One</p><p style="margin-top: -32px">Two</p>
            </div>
            <div data-testid="stVegaLiteChart" style="width: 300px; overflow: hidden">
            <svg class="marks" width="300" height="300">
                <text x="10" y="20">First</text><text x="20" y="22">Second</text>
                <text x="280" y="20">Legend</text>
                <text x="10" y="50">Shuffled…</text>
                <text x="10" y="80" opacity="0">Token</text>
                <g class="mark-rect"><path d="M100,100h30v30h-30z" fill="navy"/></g>
                <text x="115" y="120" text-anchor="middle">Overflow</text>
                <text transform="translate(20,280) rotate(-45)">Slanted and</text>
                <text transform="translate(50,280) rotate(-45)">still apart</text>
            </svg></div></div>""")
        assert sorted(page.evaluate(PROBLEMS)) == [
            "broken word: Transcoder",
            "clipped: Legend",
            "clipped: Long title",
            "clipped: Shuffled…",
            "faint (1.3:1): Overflow",
            "faint (2.8:1): Pale",
            "left out: Token",
            "overprinted: First and Second",
            "overprinted: One and Two",
            "wider than its cell: Overflow",
        ]
