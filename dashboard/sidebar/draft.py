"""The one draft of each analysis's config, from which form, preview, estimate and job all come."""

from typing import Any

from dashboard.views import PAGES
from dashboard.widgets import drafts
from engine.analyses import ANALYSES
from engine.core.fields import Automatic, Parent


class Draft:
    """It holds only what the user has set. The rest follows the preset."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.config = ANALYSES[kind].config

    @property
    def own(self) -> dict[str, Any]:
        return drafts.get(f"form-{self.kind}", {})

    @property
    def defaults(self) -> dict[str, Any]:
        return self.config.defaults(self.own.get("preset", "quick"))

    @property
    def values(self) -> dict[str, Any]:
        """Every setting. An automatic one is None until the user sets it."""
        return self.defaults | dict.fromkeys(self.config.marked(Automatic)) | self.own

    @property
    def unused(self) -> set[str]:
        """The settings that mean nothing beside the others, or that a parent run supplies."""
        values = self.values
        unused = set(PAGES[self.kind].form.unused(values))
        for name, parent in self.config.marked(Parent).items():
            if values[name] and name not in unused:
                unused.update(parent.supplies)
        return unused

    @property
    def settings(self) -> dict[str, Any]:
        """What the form shows, and the job is given."""
        unused = self.unused
        return {name: value for name, value in self.values.items() if name not in unused}

    def set(self, name: str, value: Any) -> None:
        self.replace(self.own | {name: value})

    def reset(self, name: str) -> None:
        self.replace({other: value for other, value in self.own.items() if other != name})

    def replace(self, own: dict[str, Any]) -> None:
        drafts.put(f"form-{self.kind}", own)
        drafts.put("analysis", self.kind)

    def repeat(self, manifest: dict[str, Any]) -> None:
        """Take a stored run's settings. Those that it chose for itself are left open again."""
        stored = self.config(**manifest["config"])
        usual = self.config.defaults(stored.preset)
        automatic, left_open = self.config.marked(Automatic), manifest.get("automatic", ())
        own = {
            name: value
            for name, value in stored
            if name not in left_open and (name in automatic or value != usual[name])
        }
        self.replace(own | {"preset": stored.preset})
