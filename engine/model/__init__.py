"""The only package that knows TransformerLens: hook names, head, special tokens, device, dtype."""
