"""The Probes page and its panels."""
