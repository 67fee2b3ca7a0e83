"""The Transcoder page and its panels."""
