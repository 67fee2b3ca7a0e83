"""Panels for the small runs that a page starts on its own run, such as a prompt through a lens."""

from dataclasses import replace
from functools import partial
from typing import Any

import streamlit as st

from dashboard.widgets import url
from dashboard.widgets.controls import controlled, pressed
from dashboard.widgets.job_cards import job_cards
from dashboard.widgets.names import short
from dashboard.widgets.run_page import Run, load_run
from dashboard.widgets.selections import Selection, stored_selections
from engine.analyses import ANALYSES
from engine.core.fields import Parent, layer_name
from engine.jobs import queue
from engine.model.source import LOADED
from engine.store import folders

SCROLL = """<script>
setTimeout(() => document.querySelector(".st-key-follow-up").scrollIntoView(), 500); // {}
</script>"""


class FollowUpPanel:
    """Shows the follow-up that the page's choices select, and no other.

    The names of a selection's choices are those of the config's fields, and of the URL.
    """

    def __init__(self, parent: Run, kind: str, title: str | None = None) -> None:
        self.parent = parent
        self.kind = kind
        self.stored = stored_selections(kind, parent.id)
        with st.container(key="follow-up", gap=None):
            if title:
                st.subheader(title, anchor=False)
            if st.session_state.pop("opened-follow-up", False):
                st.html(SCROLL.format(id(self)), unsafe_allow_javascript=True)

    def prompt(self, hint: str) -> str:
        """A box for the prompt, where nothing stands for the hint.

        A page that is opened without a selection gets that of its latest follow-up.
        """
        latest = next(iter(self.stored.values()), {})
        if not any(name in url.names() for each in self.stored.values() for name in each):
            url.update(**latest)
        box = partial(st.text_area, placeholder=hint, height=68, max_chars=20_000)
        return url.text("prompt", "Prompt", widget=box) or hint

    def result(self, selection: Selection, action: str, empty: str) -> Run | None:
        """The selected run. Without one, draws its job or else the words for an `empty` panel."""
        config = ANALYSES[self.kind].config
        [field] = config.marked(Parent)
        lineage: dict[str, Any] = {field: self.parent.id, "device": self.parent.config["device"]}
        asked = config(**selection, **lineage)
        found = next((run_id for run_id, own in self.stored.items() if own == selection), None)
        can_start = not self.parent.record["model"].endswith(LOADED)
        with st.container(horizontal=True, vertical_alignment="center"):
            start = can_start and pressed(action, f"start-{self.kind}", type="primary")
            self._earlier()
        if start:
            url.update(**selection)
            if not found:
                queue.submit_once(asked)
                st.rerun()
        if not found:
            job = queue.latest_for(asked)
            if job and job.state != "done":
                job_cards([job], "panel")
            elif job and folders.locate(job.id):  # It waits for the database.
                found = job.id
            elif can_start:
                st.caption(empty)
            else:
                st.info(
                    "This run's model was loaded in Python, so the dashboard cannot open it. Start "
                    "this there, with `engine.run(config, model=m, tokenizer=t)`; it shows up here."
                )
        return replace(load_run(found, self.kind), title=self.parent.title) if found else None

    def _earlier(self) -> None:
        """A box that selects one of the stored follow-ups."""
        if not self.stored:
            return
        box = partial(
            st.selectbox,
            "Earlier results",
            options=list(self.stored),
            format_func=lambda run_id: described(self.stored[run_id]),
            placeholder=f"Earlier results ({len(self.stored)})",
            label_visibility="collapsed",
        )
        controlled(
            box, f"earlier-{self.kind}", None, lambda x: url.update(**self.stored.get(x, {}))
        )


def described(selection: Selection) -> str:
    """A selection in a line, such as: “The cat”, layer 3, k 8."""
    words = []
    for name, value in selection.items():
        if name in ("prompt", "label"):
            words.append(f"“{short(value)}”")
        else:
            words.append(
                f"{name.replace('_', ' ')} {layer_name(value) if name == 'layer' else value}"
            )
    return ", ".join(words)


def provenance(run: Run) -> None:
    """A follow-up's notes, and the command that has its prompt and all of its settings."""
    for note in run.tables["notes"]["note"]:
        st.text(note)
    st.code(run.record["command"], language=None, wrap_lines=True)
