"""Who may use the dashboard: the account that started it, root, and whoever has its token."""
