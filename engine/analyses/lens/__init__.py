"""The logit lens and the tuned lens (Belrose et al. 2023, "Eliciting Latent Predictions")."""
