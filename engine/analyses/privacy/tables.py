"""The tables of frontier and inversion runs. docs/tables.md describes each column."""

_RELEASE = """
    layer INTEGER, subspace VARCHAR, k INTEGER, draw INTEGER, bits INTEGER, noise DOUBLE,
    noise_shape VARCHAR
"""
FRONTIER_TABLES = {
    "frontier_points": f"""
        {_RELEASE}, dppl DOUBLE, dppl_low DOUBLE, dppl_high DOUBLE, kl DOUBLE, kl_low DOUBLE,
        kl_high DOUBLE, agreement DOUBLE, agreement_low DOUBLE, agreement_high DOUBLE,
        margin_median DOUBLE, margin_p10 DOUBLE, margin_p90 DOUBLE, margin_fraction DOUBLE,
        collisions INTEGER, recovery DOUBLE, recovery_low DOUBLE, recovery_high DOUBLE,
        informed_recovery DOUBLE, blind_recovery DOUBLE
    """,
    "frontier_margins": f"""
        {_RELEASE}, prefix INTEGER, margin DOUBLE, collisions INTEGER, rival VARCHAR,
        rival_id INTEGER, recovery DOUBLE, informed_recovery DOUBLE, blind_recovery DOUBLE
    """,
    "frontier_prefixes": "prefix INTEGER, text VARCHAR, token VARCHAR, token_id INTEGER",
    "frontier_spectrum": "layer INTEGER, rank INTEGER, eigenvalue DOUBLE, energy DOUBLE",
    "frontier_data": """
        protocol VARCHAR, d_model INTEGER, vocabulary INTEGER, perplexity DOUBLE,
        eval_tokens BIGINT, eval_documents INTEGER, prefixes INTEGER
    """,
}
INVERSION_TABLES = {
    "inversions": f"{_RELEASE}, prompt VARCHAR, recovered VARCHAR, exact BOOLEAN, seconds DOUBLE",
    "inversion_tokens": """
        position INTEGER, token VARCHAR, token_id INTEGER, recovered VARCHAR, recovered_id INTEGER,
        status VARCHAR, correct BOOLEAN, candidates INTEGER
    """,
}
