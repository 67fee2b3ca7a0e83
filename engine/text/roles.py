"""Which column of a table is the text, the label and the group, where the user does not say."""

import re

from engine.core.errors import InputError
from engine.text.cells import fold, listing
from engine.text.structured import holds_conversations
from engine.text.tables import Table

NO_GROUPS = "none"
MAX_CLASSES = 100
SAMPLE_ROWS = 500
ID_NAME = re.compile(r"(^|[\W_])(?i:id|uid|uuid)$|[a-z](ID|Id)$")
# Names under which a list is the example itself, or its labels, and no mere extra.
TEXT_LIST_NAME = re.compile(
    r"(turn|token|word|sentence|text|message|conversation|input_id)s?|dialog(ue)?|chosen"
)
LABEL_LIST_NAME = re.compile(r".*[ _](tag|label)s?")
# Two words of letters, a letter beyond ASCII, or a single word with no digits or underscores.
PROSE = r"[^\W\d]\W* \W*[^\W\d]|[^\x00-\x7f]|^\W*[^\W\d_]+\W*$"
BETTER_NAME = re.compile(r"(^|[\W_])(good|chosen|correct|true|positive|grammatical|more)($|[\W_])")
WORSE_NAME = re.compile(
    r"(^|[\W_])(bad|rejected|incorrect|wrong|false|negative|ungrammatical|less)($|[\W_])"
)


def choose_text_column(table: Table, given: str | None, taken: tuple[str | None, ...] = ()) -> str:
    """The column named by the user, or else the only one outside `taken` that looks like text."""
    if given:
        text = table.find(given, "text_column")
        table.require_plain(text, "text", "text_column")
        return text
    plain, structured = _free_columns(table, taken)
    if exact := [name for name in plain if fold(name) == "text"]:
        return _only(exact, "text", table)
    if structured:
        return _text_beside_lists(table, plain, structured)
    varied = [name for name in plain if not _has_few_values(table.columns[name])] or plain
    wordy = [name for name in varied if _share(table.columns[name], r"\s|[^\x00-\x7f]") > 0.2]
    lettered = [name for name in varied if _share(table.columns[name], r"[^\W\d]") > 0.5]
    named = [name for name in table.named("text") if name in (wordy or plain)]
    return _only(named or wordy or lettered, "text", table)


def _text_beside_lists(table: Table, plain: list[str], structured: list[str]) -> str:
    """The text column of a table whose real text may be in a list, beside ids and titles."""
    prose = _prose_columns(table, plain)
    examples = [
        name
        for name in structured
        if name in table.named("text")
        or TEXT_LIST_NAME.fullmatch(fold(name))
        or holds_conversations(table.columns[name])
    ]
    candidates = [name for name in table.named("text") if name in prose]
    if not candidates and not examples:
        candidates = [name for name in prose if _share(table.columns[name], r"\s") > 0.2] or prose
    if not candidates:
        table.require_plain((examples or structured)[0], "text", "text_column")
    return _only(candidates, "text", table)


def choose_label_column(table: Table, taken: tuple[str | None, ...]) -> str:
    """The only column outside `taken` that is named as the label, or else that has few values."""
    plain, structured = _free_columns(table, taken)
    named = [name for name in table.named("label") if name in plain]
    if not named:
        for name in structured:
            if name in table.named("label") or LABEL_LIST_NAME.fullmatch(fold(name)):
                table.require_plain(name, "label", "label_column")
    exact = [name for name in named if fold(name) == "label"]
    few = [name for name in plain if _has_few_values(table.columns[name])]
    several = [name for name in few if len(set(table.columns[name]) - {""}) > 1]
    not_ids = [name for name in several if not ID_NAME.search(name)]
    if structured and not (named or few):
        table.require_plain(structured[0], "label", "label_column")
    return _only(exact or named or not_ids or several or plain, "label", table)


def choose_group_column(table: Table, given: str | None, inferred: list[str]) -> str | None:
    """The column named by the user, or else the first plain one of `inferred`."""
    if given == NO_GROUPS:
        return None
    if given:
        group = table.find(given, "group_column")
        table.require_plain(group, "group", "group_column")
        return group
    return next((name for name in inferred if name not in table.structured), None)


def refuse_pairs(table: Table) -> None:
    """Refuse to infer a label where each row holds two versions of a text, and none is named.

    The class of such a text is its column, so whatever else has few values is not the label.
    """
    if table.named("label"):
        return
    texts = _prose_columns(table, _free_columns(table, ())[0])
    for first in texts:
        for second in texts:
            opposed = BETTER_NAME.search(fold(first)) and WORSE_NAME.search(fold(second))
            # Beside a column called text, a like one is a cleaned copy.
            alike = not table.named("text") and _mostly_alike(table, first, second)
            if first != second and (opposed or alike):
                raise InputError(
                    f"Columns {first!r} and {second!r} look like two versions of each text. To "
                    "tell them apart, give each text its own row, with a label and its pair's "
                    "number as the group. To probe something else, name the label column.",
                    "label_column",
                )


def _mostly_alike(table: Table, first: str, second: str) -> bool:
    """Whether, in most rows, two columns differ but share over half of their words."""
    rows = list(zip(_sample(table.columns[first]), _sample(table.columns[second]), strict=True))
    words = [(set(one.split()), set(other.split())) for one, other in rows if one != other]
    alike = sum(len(one & other) > len(one | other) / 2 for one, other in words)
    return alike > len(rows) / 2


def _free_columns(table: Table, taken: tuple[str | None, ...]) -> tuple[list[str], list[str]]:
    """The plain columns and the structured ones, of those that are not empty or `taken`."""
    free = [name for name, cells in table.columns.items() if name not in taken and any(cells)]
    plain = [name for name in free if name not in table.structured]
    return plain, [name for name in free if name in table.structured]


def _prose_columns(table: Table, names: list[str]) -> list[str]:
    return [
        name
        for name in names
        if not ID_NAME.search(name)
        and _share(table.columns[name], PROSE) > 0.5
        and (name in table.named("text") or not _has_few_values(table.columns[name]))
    ]


def _only(candidates: list[str], role: str, table: Table) -> str:
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise InputError(
            f"None of the columns {listing(table.columns)} looks like the {role}.", f"{role}_column"
        )
    raise InputError(
        f"Name the {role} column: it could be any of {listing(candidates)}.", f"{role}_column"
    )


def _has_few_values(cells: list[str]) -> bool:
    return len(set(map(fold, cells)) - {""}) <= min(MAX_CLASSES, len(cells) / 2)


def _sample(cells: list[str]) -> list[str]:
    return cells[:: 1 + len(cells) // SAMPLE_ROWS]


def _share(cells: list[str], pattern: str) -> float:
    """The share of a column's filled cells in which the pattern is found."""
    sample = [cell.strip() for cell in _sample(cells) if cell.strip()]
    return sum(bool(re.search(pattern, cell)) for cell in sample) / max(1, len(sample))
