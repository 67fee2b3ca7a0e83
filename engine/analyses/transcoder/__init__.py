"""Cross-layer transcoders: training, feature classes, support codes and attribution graphs."""
