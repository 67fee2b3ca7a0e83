"""The widget for one setting of a draft, chosen by the type of its field."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, get_args, get_origin

import streamlit as st
from pydantic.fields import FieldInfo

from dashboard.sidebar.draft import Draft
from dashboard.sidebar.sources import name_widget, source_widget
from dashboard.widgets.controls import controlled
from dashboard.widgets.run_page import run_options, stored_runs
from dashboard.widgets.terms import VALUE_TITLES
from engine.core.errors import LayerscopeError
from engine.core.fields import Automatic, Parent, Shown

FOLDED = Shown(main=False)
LABELS = {
    "ks": "Values of k",
    "bos": "BOS token",
    "l2_strength": "L2 strength",
    "clt": "Transcoder run",
    "frontier": "Frontier run",
    "sae": "SAE folder",
    "battery": "Rule battery",
    "matrix": "Own matrix",
}


def label_of(name: str) -> str:
    return LABELS.get(name, name.removeprefix("n_").replace("_", " ").capitalize())


def shown_as(info: FieldInfo) -> Shown:
    return next((item for item in info.metadata if isinstance(item, Shown)), FOLDED)


def setting_widget(draft: Draft, name: str, columns: list[str] | None = None) -> None:
    """`columns` are the choices for a setting that names a column, where they are known."""
    info, value = draft.config.model_fields[name], draft.values[name]
    shown, key = shown_as(info), f"form-{draft.kind}-{name}"
    looks: dict[str, Any] = {
        "label": label_of(name),
        "help": inspect.cleandoc(info.description or ""),
    }
    if shown.widget == "model":
        name_widget(draft, name, shown.suggestions, **looks)
    elif shown.widget == "source":
        source_widget(draft, name, offered=shown.suggestions, **looks)
    elif shown.widget == "file":
        source_widget(draft, name, suffixes=shown.suggestions, **looks)
    elif widget := _typed_widget(draft, name, columns):
        if isinstance(value, tuple):
            value = list(value)
        elif info.annotation is float:
            value = float(value)
        # A key of its own, since a column is a text box for one source and a menu for the next.
        controlled(partial(widget, **looks), f"{key}-typed", value, partial(draft.set, name))
    else:
        automatic = name in draft.config.marked(Automatic)
        hint = f"auto ({_as_text(draft.defaults[name])})" if automatic else None

        def save(text: str) -> None:
            unset = not text.strip() and (automatic or info.default is None)
            draft.set(name, None if unset else text)

        controlled(partial(st.text_input, placeholder=hint, **looks), key, _as_text(value), save)


def _typed_widget(draft: Draft, name: str, columns: list[str] | None) -> Callable[..., Any] | None:
    """The widget for a setting that is not typed as free text."""
    annotation, value = draft.config.model_fields[name].annotation, draft.values[name]
    automatic = name in draft.config.marked(Automatic)
    if name == "preset":
        presets = get_args(annotation)
        return partial(st.segmented_control, options=presets, required=True, width="stretch")
    if parent := draft.config.marked(Parent).get(name):
        return _menu(_stored(parent.kind), value, "None")
    if annotation == tuple[str, ...]:  # Names may hold spaces, so they are not one line of text.
        options = list(dict.fromkeys([*(columns or []), *value]))
        return partial(
            st.multiselect, options=options, accept_new_options=columns is None, placeholder="None"
        )
    if columns is not None:
        return _menu({column: column for column in columns}, value, "Inferred")
    if get_origin(annotation) is Literal:
        choices = list(get_args(annotation))
        if automatic:
            hint = f"auto ({VALUE_TITLES.get(draft.defaults[name], draft.defaults[name])})"
            return _menu({choice: _with_title(choice) for choice in choices}, value, hint)
        return partial(st.selectbox, options=choices)
    if annotation is bool:
        return st.checkbox
    if annotation in (int, float) and not automatic:
        return partial(st.number_input, format="%g" if annotation is float else None)
    return None


def _menu(titles: dict[str, str], value: str | None, unset: str) -> Callable[..., Any]:
    """A select box of some options, with one for leaving it unset. It can always show `value`."""
    options = dict.fromkeys([None, *titles, value])
    shown = {option: titles.get(option, option) for option in options if option is not None}
    return partial(st.selectbox, options=list(options), format_func=lambda x: shown.get(x, unset))


def _with_title(value: str) -> str:
    return f"{value}: {VALUE_TITLES[value]}" if value in VALUE_TITLES else value


def _stored(kind: str) -> dict[str, str]:
    with suppress(LayerscopeError):  # The page says why the results cannot be read.
        return run_options(stored_runs().query("kind == @kind"))
    return {}


def _as_text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return " ".join(map(str, value))
    return "" if value is None else str(value)
