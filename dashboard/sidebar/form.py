"""The form of a draft: its main settings first, and the rest folded away by purpose."""

from typing import Any

import streamlit as st
from pydantic import ValidationError
from streamlit.delta_generator import DeltaGenerator

from dashboard.sidebar.draft import Draft
from dashboard.sidebar.fields import label_of, setting_widget, shown_as
from dashboard.views import PAGES
from dashboard.widgets.messages import problem
from engine.core.config import RunConfig, field_errors

LAST_GROUP = "Model and machine"  # Has the folded settings that no other group names.


class Form:
    """The widgets of one draft, and a place under each for its error."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.errors: dict[str, str] = {}
        self._slots: dict[str, DeltaGenerator] = {}

    @property
    def values(self) -> dict[str, Any]:
        """Every setting as the job would have it, so with the default for an unused one."""
        return self.draft.defaults | self.draft.settings

    def draw(self) -> None:
        page = PAGES[self.draft.kind]
        fields = {name: shown_as(info) for name, info in self.draft.config.model_fields.items()}
        main = {name: shown.widget for name, shown in fields.items() if shown.main}
        with st.container():
            for name, widget in main.items():
                if widget in ("model", "source"):
                    self.add(name)
        with st.container():
            page.preview(self)
        for name, widget in main.items():
            if widget == "plain":
                self.add(name)
        below = st.container()  # For the errors of settings that are folded away.
        grouped = {name for names in page.form.groups.values() for name in names}
        rest = tuple(name for name in fields if name not in main and name not in grouped)
        with st.expander("More settings", key=f"more-{self.draft.kind}"):
            for title, names in (page.form.groups | {LAST_GROUP: rest}).items():
                with st.container():
                    self._group(title, names, below)

    def _group(self, title: str, names: tuple[str, ...], errors_in: DeltaGenerator) -> None:
        if not set(names) <= self.draft.unused:
            st.markdown(f"**{title}**")
            for name in names:
                self.add(name, errors_in=errors_in)

    def add(
        self, name: str, options: list[str] | None = None, errors_in: DeltaGenerator | None = None
    ) -> None:
        """Draw a setting, unless it is unused."""
        if name not in self.draft.unused:
            setting_widget(self.draft, name, options)
            self._slots[name] = (errors_in or st).empty()

    def validated(self) -> RunConfig | None:
        """The config that the form shows."""
        try:
            return self.draft.config(**self.draft.settings)
        except ValidationError as error:
            self.errors = field_errors(error) | self.errors
            return None

    def show_errors(self) -> None:
        for name, message in self.errors.items():
            with self._slots.get(name) or st.container():
                problem(message, f"Check {label_of(name).lower()}" if name else "Needs a change")
