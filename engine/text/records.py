"""JSON Lines, and JSON arrays, as columns."""

import json
from typing import Any

from engine.core.errors import InputError
from engine.text.cells import fold
from engine.text.files import require_within_limits


def json_columns(text: str) -> tuple[dict[str, list[Any]], list[int]]:
    """Each field's values, and each record's line, or its place in the array.

    Records that are all bare strings make one column, called text.
    """
    if text.lstrip().startswith("["):
        records = dict(enumerate(_parse(text, 1), 1))
    else:
        require_within_limits(text.count("}\n"))
        lines = enumerate(text.split("\n"), 1)
        records = {number: _parse(line, number) for number, line in lines if line.strip()}
    require_within_limits(len(records))
    if all(isinstance(record, str) for record in records.values()):
        return {"text": list(records.values())}, list(records)
    names: dict[str, str] = {}
    for line, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f"Record {line} is not a JSON object with named fields.")
        for name in record:
            names.setdefault(fold(name), name.strip())
        records[line] = {fold(name): value for name, value in record.items()}
    columns = {
        name: [record.get(key) for record in records.values()] for key, name in names.items()
    }
    return columns, list(records)


def _parse(source: str, line: int) -> Any:
    try:
        value = json.loads(source)
        json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise InputError(f"Line {line + error.lineno - 1} is not JSON: {error.msg}.") from error
    except UnicodeEncodeError as error:
        raise InputError(f"Line {line} has half of a \\u surrogate pair.") from error
    except RecursionError as error:
        raise InputError(f"Line {line} is nested too deeply to be a record.") from error
    return value
