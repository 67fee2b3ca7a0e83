"""Reading users' text. No torch here: the dashboard previews files with the same code."""
