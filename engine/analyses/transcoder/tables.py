"""The tables of transcoder and graph runs. docs/tables.md describes each column."""

_COST = "kl DOUBLE, kl_low DOUBLE, kl_high DOUBLE, loss DOUBLE"
CLT_TABLES = {
    "clt_data": """
        features INTEGER, reads VARCHAR, train_tokens BIGINT, eval_tokens BIGINT,
        eval_documents INTEGER, intervention_tokens BIGINT, loss DOUBLE, code_layer INTEGER,
        vocabulary INTEGER
    """,
    "clt_layers": "layer INTEGER, nmse DOUBLE, active DOUBLE, dead DOUBLE",
    "clt_curve": "tokens BIGINT, layer INTEGER, nmse DOUBLE",
    "clt_replacements": f"layer INTEGER, replacement VARCHAR, {_COST}",
    "clt_features": "layer INTEGER, feature INTEGER, class VARCHAR, score FLOAT, fire_count BIGINT",
    "clt_portraits": """
        layer INTEGER, feature INTEGER, fires_on VARCHAR[], windows INTEGER[], positions INTEGER[],
        activations FLOAT[], promotes VARCHAR[], suppresses VARCHAR[]
    """,
    "clt_windows": "number INTEGER, tokens VARCHAR[]",
    "clt_ablations": f"ablated VARCHAR, whole BOOLEAN, features BIGINT, active DOUBLE, {_COST}",
    "clt_score_checks": "layer INTEGER, feature INTEGER, score DOUBLE, ablation DOUBLE",
    "clt_codes": """
        scope VARCHAR, positions INTEGER, unique_positions INTEGER, spearman DOUBLE,
        shared_spearman DOUBLE
    """,
    "clt_collisions": "scope VARCHAR, collision INTEGER, active INTEGER, text VARCHAR",
    "clt_pairs": "scope VARCHAR, hamming INTEGER, amplitude FLOAT",
    "clt_margins": """
        scope VARCHAR, code VARCHAR, pairwise_median DOUBLE, margin_median DOUBLE,
        margin_p10 DOUBLE, margin_p90 DOUBLE, relative_median DOUBLE, relative_p10 DOUBLE,
        relative_p90 DOUBLE
    """,
    "clt_prefix_margins": """
        scope VARCHAR, code VARCHAR, prefix INTEGER, text VARCHAR, token VARCHAR, rival VARCHAR,
        margin DOUBLE, relative DOUBLE
    """,
}
GRAPH_TABLES = {
    "graphs": """
        prompt VARCHAR, n_layers INTEGER, nodes INTEGER, edges BIGINT, replacement DOUBLE,
        completeness DOUBLE
    """,
    "graph_nodes": """
        node INTEGER, kind VARCHAR, layer INTEGER, position INTEGER, feature INTEGER, token VARCHAR,
        activation DOUBLE, probability DOUBLE, influence DOUBLE, cumulative DOUBLE
    """,
    "graph_edges": "source INTEGER, target INTEGER, weight FLOAT",
}
