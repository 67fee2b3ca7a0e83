"""From text to hidden states: token batches, windows, shards, pooling and vocabulary sweeps."""
