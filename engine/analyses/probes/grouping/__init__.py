"""Finding the rows that must stay on one side of the split."""
