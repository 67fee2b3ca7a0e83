"""A query typed into a page, run where it can read the results and nothing else.

It gets a process of its own, because DuckDB cannot interrupt every query or bound all its memory.
"""

import re
import subprocess
import sys
import time
from contextlib import suppress
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

import duckdb
import psutil
import pyarrow

from engine.core.errors import InputError, LayerscopeError
from engine.store.database import connect

if TYPE_CHECKING:
    import pandas as pd

MOST_SECONDS = 10
MOST_BYTES = 2 * 10**9
MOST_ROWS = 100_000
MOST_RESULT_BYTES = 10**8
REFUSED = 3
LOCKDOWN = """
    SET temp_directory = ''; SET memory_limit = '1GB'; SET python_enable_replacements = false;
    SET autoload_known_extensions = false; SET enable_progress_bar = false;
    SET enable_external_access = false; SET lock_configuration = true
"""


def confined_query(sql: str) -> tuple["pd.DataFrame", bool]:
    """The first MOST_ROWS rows of one SELECT statement, and whether there were more."""
    command = [sys.executable, "-P", "-m", __name__]
    deadline = time.monotonic() + MOST_SECONDS
    with TemporaryFile() as given:
        given.write(sql.encode())
        given.seek(0)
        process = psutil.Popen(command, stdin=given, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    with process:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    output, errors = process.communicate(timeout=0.05)
                    break
                if time.monotonic() > deadline:
                    raise InputError(f"The query was stopped after {MOST_SECONDS} seconds.")
                with suppress(psutil.NoSuchProcess):
                    if process.memory_info().rss > MOST_BYTES:
                        raise InputError(f"The query was stopped at {MOST_BYTES / 1e9:g} GB.")
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    if process.returncode:
        message = errors.decode(errors="replace").strip()
        raise InputError(message if process.returncode == REFUSED else "The query crashed.")
    table = pyarrow.ipc.open_stream(output).read_all()
    rows = table.slice(0, MOST_ROWS).to_pandas(integer_object_nulls=True)
    return rows, len(table) > MOST_ROWS


def _answer(sql: str) -> pyarrow.Table:
    with connect() as connection:
        connection.execute(LOCKDOWN)
        statements = connection.extract_statements(sql)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise InputError(
                "This page runs one SELECT statement at a time, and nothing else. A PIVOT counts "
                "as one if it lists its values, with ON ... IN (...)."
            )
        text = sql.encode()
        for place, kind in reversed(duckdb.tokenize(sql)):  # A closing semicolon, and comments.
            if text[place : place + 1] != b";" and kind != duckdb.token_type.comment:
                break
            text = text[:place]
        result = connection.sql(text.decode()).limit(MOST_ROWS + 1)
        casts, names = [], []
        for n, (name, column_type) in enumerate(zip(result.columns, result.types, strict=True)):
            as_text = re.search("INTERVAL|MAP|UNION", str(column_type))  # Parquet lacks these.
            casts.append(f'#{n + 1}{"::VARCHAR" if as_text else ""} AS "{n}"')
            names.append(f"{name}_{n}" if name in names else name)
        table = result.select(", ".join(casts)).to_arrow_table().rename_columns(names)
    if table.nbytes > MOST_RESULT_BYTES:
        raise InputError(f"The result is over {MOST_RESULT_BYTES // 10**6} MB. Select less.")
    return table


if __name__ == "__main__":
    try:
        result = _answer(sys.stdin.buffer.read().decode())
    except (duckdb.Error, LayerscopeError) as refusal:
        sys.stderr.buffer.write(str(refusal).encode())
        sys.exit(REFUSED)
    with pyarrow.ipc.new_stream(sys.stdout.buffer, result.schema) as writer:
        writer.write_table(result)
