"""The Frontier page and its panels."""
