"""The maths of sparse probes, on any matrix: splits, selection, fitting and controls."""
