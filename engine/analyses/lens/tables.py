"""The tables of lens and trajectory runs. docs/tables.md describes each column."""

LENS_TABLES = {
    "lens_layers": """
        lens VARCHAR, layer INTEGER, kl DOUBLE, kl_low DOUBLE, kl_high DOUBLE, entropy DOUBLE,
        entropy_low DOUBLE, entropy_high DOUBLE, agreement DOUBLE, agreement_low DOUBLE,
        agreement_high DOUBLE, loss DOUBLE, loss_low DOUBLE, loss_high DOUBLE
    """,
    "lens_means": "lens VARCHAR, kl DOUBLE, kl_low DOUBLE, kl_high DOUBLE",
    "lens_curve": "stage VARCHAR, tokens BIGINT, layer INTEGER, kl DOUBLE",
    "lens_data": "train_tokens BIGINT, eval_tokens BIGINT, eval_documents INTEGER",
}
TRAJECTORY_TABLES = {
    "trajectory_cells": """
        lens VARCHAR, layer INTEGER, position INTEGER, top_token VARCHAR, top_token_id INTEGER,
        probability DOUBLE, entropy DOUBLE, kl DOUBLE, rank INTEGER
    """,
    "trajectory_tokens": """
        lens VARCHAR, position INTEGER, token VARCHAR, token_id INTEGER, settles INTEGER
    """,
}
