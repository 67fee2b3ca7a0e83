import re

import pandas as pd
from playwright.sync_api import expect

from tests.dashboard.conftest import (
    choose,
    type_in,
)


def test_the_encoding_is_offered_beside_its_error(page, tmp_path):
    path = tmp_path / "excel.csv"
    texts = [f"The café’s table {n} is free." for n in range(12)]
    pd.DataFrame({"text": texts, "label": [0, 1] * 6}).to_csv(path, encoding="cp1252", index=False)
    sidebar = page.get_by_test_id("stSidebar")

    type_in(sidebar, "Data", str(path))
    expect(sidebar.get_by_text("excel.csv is not UTF-8")).to_be_visible()
    expect(sidebar.get_by_role("button", name="Start run")).to_be_disabled()
    sidebar.get_by_role("button", name="Encoding: utf-8").click()
    page.get_by_role("menuitem", name="cp1252").click()
    expect(sidebar.get_by_text("12 rows, 2 classes")).to_be_visible()
    expect(sidebar.get_by_role("button", name="Encoding: cp1252")).to_be_visible()
    expect(sidebar.get_by_role("button", name="Start run")).to_be_enabled()

    choose(sidebar, "Analysis", "Lens")
    type_in(sidebar, "Corpus", str(path))
    sidebar.get_by_role("button", name="Encoding: utf-8").click()
    page.get_by_role("menuitem", name="cp1252").click()
    expect(sidebar.get_by_text(re.compile(r"^\d+ words$"))).to_be_visible()
