"""The two ways in which a stored run can change: its name and note, and its removal."""

import io

from engine import paths
from engine.core.errors import InputError
from engine.store import folders, queries, schema
from engine.store.database import connect


def annotate(run_id: str, name: str | None = None, note: str | None = None) -> None:
    """Set a run's name or note. They are kept in its folder too, so an export carries them."""
    import pyarrow.parquet

    run_id, content = queries.find_run(run_id), io.BytesIO()
    with connect(write=True) as connection:
        sql = "SELECT name, note FROM annotations WHERE run_id = ?"
        old = connection.execute(sql, [run_id]).fetchone() or ("", "")
        row = {"name": old[0] if name is None else name, "note": old[1] if note is None else note}
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), content)
        if not (folder := folders.locate(run_id)):
            raise InputError(f"The folder of run {run_id} has been removed.")
        path = folder / "tables" / "annotations.parquet"
        paths.replace_file(path, content.getvalue())
        connection.begin()
        connection.execute("DELETE FROM annotations WHERE run_id = ?", [run_id])
        connection.execute("INSERT INTO annotations VALUES (?, ?, ?)", [run_id, *row.values()])
        connection.commit()


def delete_run(run_id: str) -> list[str]:
    """Remove a run and its follow-ups, and return their ids. A study built on it forbids that."""
    with connect(write=True) as connection:
        sql = "SELECT run_id, kind FROM runs WHERE parent_id = ? ORDER BY created"
        children = dict(connection.execute(sql, [run_id]).fetchall())
        if studies := [child for child, kind in children.items() if kind not in schema.FOLLOW_UPS]:
            raise InputError(
                f"{run_id} cannot be deleted, because {', '.join(studies)} was made from it. "
                "Delete that first."
            )
        doomed = [run_id, *children]
        # The folders go first: if this is cut short, the run is still listed, to be deleted again.
        for folder in filter(None, map(folders.locate, doomed)):
            folders.discard(folder)
        connection.begin()
        for table in schema.TABLES:
            connection.execute(f"DELETE FROM {table} WHERE list_contains(?, run_id)", [doomed])
        connection.commit()
    return doomed
