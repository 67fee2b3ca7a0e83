"""Running configs: in the foreground, or through a queue that one detached worker drains."""
