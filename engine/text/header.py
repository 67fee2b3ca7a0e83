"""Finding where a table starts, under any title, and whether it has a header."""

from collections import Counter

HEADER_WITHIN = 30
LONGEST_NAME = 60


def find_start(rows: list[list[str]], known: set[str]) -> tuple[int, bool]:
    """The index of the table's first row, and whether that row is a header.

    A row of data repeats a value, such as its label, that other rows have in the same column.
    Above the first such row, the header is the one with the most `known` column names. Failing
    that it is the first full row: if that was data after all, its class had only that one row.
    """
    counts = Counter((i, cell) for row in rows for i, cell in enumerate(row) if cell)
    filled = Counter(sum(map(bool, row)) for row in rows).most_common(1)[0][0]
    above: list[tuple[int, bool, int]] = []
    for index, row in enumerate(rows[:HEADER_WITHIN]):
        values, copies = [(i, cell) for i, cell in enumerate(row) if cell], rows.count(row)
        if len(values) < min(filled, 2):
            continue
        unique = [cell for i, cell in values if counts[i, cell] <= copies]
        numbered = row == [str(i) for i in range(len(row))]  # As pandas writes unnamed columns.
        n_known = sum(cell in known or numbered for cell in unique)
        # A header may share a word with its column, as "spam" does, but not below another header.
        if len(unique) < len(values) and (not n_known or any(found for found, *_ in above)):
            break
        above.append((n_known, len(values) >= filled, -index))
    if not above:
        return (index if len(values) >= min(filled, 2) else 0), False
    n_known, _, first = max(above)
    return -first, bool(n_known) or max(map(len, rows[-first])) <= LONGEST_NAME
