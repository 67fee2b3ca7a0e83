"""A form for any config, built from its fields."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, get_args, get_origin

import streamlit as st
from pydantic import ValidationError
from pydantic.fields import FieldInfo
from streamlit.delta_generator import DeltaGenerator

from dashboard.sidebar.sources import name_widget, source_widget
from dashboard.widgets.messages import problem
from engine.core.config import RunConfig, field_errors
from engine.core.errors import LayerscopeError
from engine.core.fields import Automatic, Parent, Shown
from engine.store import queries

FOLDED = Shown(main=False)


@dataclass
class Form:
    """The widgets of one config, their values, and a place under each for its error."""

    config: type[RunConfig]
    start: dict[str, Any]  # A stored run's settings, to begin from instead of the defaults.
    edition: int  # A new one gives new widgets, which take their values from `start`.
    values: dict[str, Any] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    _slots: dict[str, DeltaGenerator] = field(default_factory=dict)

    def _varies(self, name: str) -> bool:
        return any(name in preset for preset in self.config.presets.values())

    def key(self, name: str) -> str:
        """A field that presets set has a widget per preset, so that a change of preset shows."""
        varies = self._varies(name)
        return f"{self.config.kind}-{self.edition}-{name}" + (
            f"-{self.values['preset']}" if varies else ""
        )

    def draw(self, preview: Callable[["Form"], None]) -> None:
        """`preview` shows the source as read, and draws the column fields with `add`."""
        fields = {name: _shown(info) for name, info in self.config.model_fields.items()}
        top, sources, below = st.container(), st.container(), st.container()
        with below:
            self.add("preset")
            row = st.container(horizontal=True)
            folded = st.expander("More settings")
        places = {"model": top, "source": top, "plain": row}
        for name, shown in fields.items():
            if name != "preset" and shown.widget != "column":
                with places[shown.widget] if shown.main else folded:
                    self.add(name, errors_in=None if shown.widget != "plain" else below)
        with sources:
            preview(self)

    def add(
        self,
        name: str,
        options: list[str] | None = None,
        errors_in: DeltaGenerator | None = None,
    ) -> None:
        info = self.config.model_fields[name]
        preset = self.values.get("preset", "quick")
        default = self.config.defaults(preset).get(name)
        if not self._varies(name) or preset == self.start.get("preset"):
            default = self.start.get(name, default)
        if name in self.config.marked(Automatic):
            usual = self.config.defaults(preset)[name]
            self.values[name] = _automatic_widget(name, info, default, usual, self.key(name))
        else:
            self.values[name] = _widget(name, info, default, self.key(name), options)
        self._slots[name] = (errors_in or st).empty()

    def validated(self) -> RunConfig | None:
        """The config that the form shows. A chosen parent run supplies some of its settings."""
        chosen = (x for name, x in self.config.marked(Parent).items() if self.values[name])
        supplied = {name for parent in chosen for name in parent.supplies}
        try:
            return self.config(**{k: v for k, v in self.values.items() if k not in supplied})
        except ValidationError as error:
            self.errors = field_errors(error) | self.errors
            return None

    def show_errors(self) -> None:
        for name, message in self.errors.items():
            with self._slots.get(name) or st.container():
                problem(message, f"Check {label_of(name).lower()}" if name else "Needs a change")


def label_of(name: str) -> str:
    special = {"ks": "Values of k", "bos": "BOS token", "l2_strength": "L2 strength"}
    special |= {"clt": "Transcoder run", "frontier": "Frontier run", "sae": "SAE folder"}
    special |= {"battery": "Rule battery", "matrix": "Own matrix"}
    return special.get(name, name.removeprefix("n_").replace("_", " ").capitalize())


def _shown(info: FieldInfo) -> Shown:
    return next((item for item in info.metadata if isinstance(item, Shown)), FOLDED)


def _stored(kind: str) -> list[str]:
    with suppress(LayerscopeError):  # The page says why the results cannot be read.
        sql = "SELECT run_id FROM runs WHERE kind = ? ORDER BY example, created DESC"
        return queries.query(sql, [kind])["run_id"].tolist()
    return []


def _as_text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return " ".join(map(str, value))
    return "" if value is None else str(value)


def _automatic_widget(name: str, info: FieldInfo, start: Any, usual: Any, key: str) -> Any:
    """A box that stays empty, and gives None, until the user sets the value."""
    if _as_text(start) == _as_text(usual):
        start = None
    common: dict[str, Any] = {
        "key": key,
        "help": inspect.cleandoc(info.description or ""),
        "placeholder": f"auto ({_as_text(usual)})",
    }
    if get_origin(info.annotation) is Literal:
        st.session_state.setdefault(key, start)  # With no index, it can be cleared.
        return st.selectbox(label_of(name), get_args(info.annotation), None, **common)
    return st.text_input(label_of(name), _as_text(start), **common).strip() or None


def _widget(name: str, info: FieldInfo, default: Any, key: str, options: list[str] | None) -> Any:
    label, shown = label_of(name), _shown(info)
    common: dict[str, Any] = {"key": key, "help": inspect.cleandoc(info.description or "")}
    if shown.widget == "source":
        return source_widget(label, default, shown.suggestions, **common)
    if shown.widget == "file":
        return source_widget(label, default or "", suffixes=shown.suggestions, **common) or None
    if shown.widget == "model":
        return name_widget(label, default, shown.suggestions, **common)
    parent = next((item for item in info.metadata if isinstance(item, Parent)), None)
    if parent:
        options = _stored(parent.kind)
    if options is not None:
        options = list(dict.fromkeys([*options, default] if default else options))
        st.session_state.setdefault(key, default)  # With no index, it can be cleared.
        empty = "None" if parent else "Inferred"
        return st.selectbox(label, options, None, placeholder=empty, **common)
    if get_origin(info.annotation) is Literal:
        choices = get_args(info.annotation)
        if name == "preset":
            return st.segmented_control(
                label, choices, default=default, required=True, width="stretch", **common
            )
        return st.selectbox(label, choices, index=choices.index(default), **common)
    if info.annotation is bool:
        return st.checkbox(label, default, **common)
    if info.annotation in (int, float):
        decimal = info.annotation is float
        value = float(default) if decimal else default
        return st.number_input(label, value=value, format="%g" if decimal else None, **common)
    typed = st.text_input(label, _as_text(default), **common)
    return typed or (None if info.default is None else typed)
