"""The Lens page and its panels."""
