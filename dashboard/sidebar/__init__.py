"""The sidebar, where runs are set up and started."""
