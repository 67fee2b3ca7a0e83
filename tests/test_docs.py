import re
from pathlib import Path

import pytest

from engine.store.schema import TABLES

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
EXAMPLES = {
    page.stem: "\n".join(blocks)
    for page in [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_run_and_their_assertions_hold(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert " in EXAMPLES[name]
    exec(EXAMPLES[name], {})


def test_every_table_is_described():
    described = re.findall(r"^\| `(\w+)` \|", (DOCS / "tables.md").read_text(), re.MULTILINE)
    assert set(described) == set(TABLES)
