"""The `layerscope` command. It is the only part of the engine that may call the dashboard."""
