"""One page per analysis, and the home page."""
