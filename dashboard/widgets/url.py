"""The choices that make a page's view, and the widgets for them. They are kept in the URL.

A value that the URL lacks, or that does not fit the run, gives way to the widget's default.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

from dashboard.widgets.controls import controlled, key_showing

View = dict[str, list[str]]
Widget = Callable[..., Any]
LONGEST_VALUE = 4000  # Servers refuse very long addresses, so a longer text stays in its tab.


def enter(page: str) -> None:
    """Settle which view a page shows, before it is drawn.

    A page that is reached without choices has those with which it was left. An address that this
    tab has had before counts only after Back or Forward: otherwise the browser sent it before the
    latest change had reached it.
    """
    state, context = st.session_state, get_script_run_ctx()
    views, known = state.setdefault("views", {}), state.setdefault("addresses", set())
    given = {name: st.query_params.get_all(name) for name in st.query_params}
    went_back = bool(context and context.is_history_navigation)
    arrived = page != state.get("page") or repr(given) not in known
    if went_back or (given and arrived):
        views[page] = given
    known.add(repr(given))
    state["page"] = page
    _publish()


def leave() -> None:
    """Make the next address count, whatever it is."""
    st.session_state["addresses"] = set()


def _view() -> View:
    state = st.session_state
    return state.setdefault("views", {}).setdefault(state.get("page"), {})


def _publish() -> None:
    short = {name: texts for name, texts in _view().items() if len(texts[0]) <= LONGEST_VALUE}
    st.session_state.setdefault("addresses", set()).add(repr(short))
    if short != {name: st.query_params.get_all(name) for name in st.query_params}:
        st.query_params.from_dict(short)


def names() -> list[str]:
    return list(_view())


def get(name: str) -> str | None:
    return _view()[name][0] if name in _view() else None


def get_all(name: str) -> list[str]:
    return [text for text in _view().get(name, []) if text]


def update(**choices: Any) -> None:
    """Change some choices. None takes one back to its default."""
    view = _view()
    for name, value in choices.items():
        if value is None:
            view.pop(name, None)
        elif isinstance(value, list):
            view[name] = [str(item) for item in value] or [""]
        else:
            view[name] = [str(value)]
    _publish()


def _key(name: str) -> str:
    return f"url-{st.session_state.get('page')}-{name}"


def _draw(widget: partial, name: str, value: Any, resets: Iterable[str] = ()) -> Any:
    def save(new: Any) -> None:
        update(**dict.fromkeys(resets) | {name: new})

    return controlled(widget, _key(name), value, save)


def _with_options(widget: Widget, label: str, options: Iterable, **looks: Any) -> partial:
    if isinstance(options, Mapping):
        looks["format_func"] = lambda option: options.get(option, option)
    return partial(widget, label, options=list(options), **looks)


def chosen(name: str, options: Iterable, default: Any = None) -> Any:
    """The option that the URL names."""
    return next((option for option in options if str(option) == get(name)), default)


def choice(
    name: str,
    label: str,
    options: Iterable,
    default: Any = None,
    widget: Widget = st.selectbox,
    resets: Iterable[str] = (),
    **looks: Any,
) -> Any:
    """One of some options: a list, or a mapping to their titles. The default is the first.

    A change takes the choices in `resets` back.
    """
    if default is None:
        default = next(iter(options))
    value = chosen(name, options, default)
    _draw(_with_options(widget, label, options, **looks), name, value, resets)
    return value


def several(
    name: str,
    label: str,
    options: Iterable,
    default: Sequence = (),
    widget: Widget = st.multiselect,
    **looks: Any,
) -> list:
    by_text = {str(option): option for option in options}
    values = [by_text[text] for text in dict.fromkeys(get_all(name)) if text in by_text]
    if get(name) is None:
        values = list(default)
    _draw(_with_options(widget, label, options, **looks), name, values)
    return values


def number(
    name: str,
    label: str,
    default: Any,
    low: Any,
    high: Any = None,
    widget: Widget = st.number_input,
    **looks: Any,
) -> Any:
    """A number of the default's type, from `low` to `high`."""
    try:
        value = type(default)(get(name) or default)
        if not math.isfinite(value) or value < low or (high is not None and value > high):
            value = default
    except (ValueError, OverflowError):
        value = default
    _draw(partial(widget, label, low, high, **looks), name, value)
    return value


def text(
    name: str,
    label: str,
    default: str = "",
    widget: Widget = st.text_input,
    resets: Iterable[str] = (),
    **looks: Any,
) -> str:
    given = get(name)
    value = default if given is None else given
    _draw(partial(widget, label, **looks), name, value, resets)
    return value


def tabs(name: str, parts: Mapping[str, Callable[[], None]]) -> None:
    """Tabs by title. Only the open one is drawn."""
    shown = chosen(name, parts, next(iter(parts)))
    containers = _draw(partial(st.tabs, list(parts)), name, shown)
    with containers[list(parts).index(shown)]:
        parts[shown]()


def rows(name: str, table: pd.DataFrame, ids: list[str], **looks: Any) -> list[int]:
    """A table, and the positions of its ticked rows. They are known by `ids`, whatever moves."""
    wanted = set(get_all(name))
    ticked = [position for position, row_id in enumerate(ids) if row_id in wanted]
    key = key_showing(
        f"{_key(name)}-{hash(tuple(ids))}", lambda x: sorted(x["selection"]["rows"]) == ticked
    )

    def save() -> None:
        positions = st.session_state[key]["selection"]["rows"]
        update(**{name: [ids[position] for position in positions] or None})

    looks["selection_default"] = {"selection": {"rows": ticked}}
    st.dataframe(table, hide_index=True, key=key, on_select=save, **looks)
    return ticked


def clicks(selection: str, choices: Callable[[dict[str, Any]], None]) -> dict[str, Any]:
    """A figure's options that hand a clicked mark's fields to `choices`, which updates the URL.

    The key changes with the view, so that a chart never remembers an earlier click.
    """
    key = f"{_key(selection)}-{hash(repr(_view()))}"

    def follow() -> None:
        for marks in st.session_state[key]["selection"].values():
            for mark in marks:
                choices(mark)

    return {"key": key, "on_select": follow}
