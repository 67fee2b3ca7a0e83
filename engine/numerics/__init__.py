"""Maths that several analyses share. It knows tensors, and no model or text."""
