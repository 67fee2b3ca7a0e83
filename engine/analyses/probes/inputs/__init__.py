"""From a config to what is probed: labels, examples, their split, and a matrix per layer."""
