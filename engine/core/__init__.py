"""What every part of the engine shares: configs, errors, outcomes, progress, cache and limits."""
