"""k-sparse probes with controls (Gurnee et al. 2023, "Finding Neurons in a Haystack")."""
