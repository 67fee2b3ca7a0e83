"""The tables of probe and neuron runs. docs/tables.md describes each column."""

PROBE_TABLES = {
    "probe_fits": """
        label VARCHAR, site VARCHAR, layer INTEGER, arm VARCHAR, k INTEGER, repeat INTEGER,
        features INTEGER[], converged BOOLEAN, f1 DOUBLE, accuracy DOUBLE, precision DOUBLE,
        recall DOUBLE, roc_auc DOUBLE, average_precision DOUBLE, true_positives INTEGER,
        false_positives INTEGER, false_negatives INTEGER, true_negatives INTEGER, n_train INTEGER,
        n_test INTEGER, intercept DOUBLE, objective DOUBLE, gradient DOUBLE
    """,
    "probe_features": """
        label VARCHAR, layer INTEGER, k INTEGER, rank INTEGER, feature INTEGER, score DOUBLE,
        coefficient DOUBLE, mean DOUBLE, scale DOUBLE
    """,
    "probe_layers": "label VARCHAR, layer INTEGER, validation_f1 DOUBLE, chosen BOOLEAN",
    "probe_classes": "label VARCHAR, n_train INTEGER, n_test INTEGER",
    "probe_data": """
        rows_read INTEGER, rows_skipped INTEGER, rows_truncated INTEGER, rows_duplicate INTEGER,
        text_column VARCHAR, label_column VARCHAR, group_column VARCHAR, train_lines INTEGER[],
        test_lines INTEGER[], unit VARCHAR DEFAULT 'text'
    """,
    "probe_splits": """
        label VARCHAR, layer INTEGER, k INTEGER, repeat INTEGER, f1 DOUBLE, features INTEGER[]
    """,
    "probe_searches": "k INTEGER, search VARCHAR, candidates INTEGER",
    "probe_alignment": """
        line INTEGER, position INTEGER, word VARCHAR, tokens VARCHAR[], labels VARCHAR[]
    """,
    "probe_feature_classes": """
        layer INTEGER, feature INTEGER, class VARCHAR, score FLOAT, fire_count BIGINT
    """,
    "probe_channels": """
        label VARCHAR, layer INTEGER, subspace VARCHAR, k INTEGER, draw INTEGER, f1 DOUBLE,
        roc_auc DOUBLE
    """,
}
NEURON_TABLES = {
    "neuron_data": "label VARCHAR, site VARCHAR, layer INTEGER, features INTEGER[]",
    "neuron_histograms": """
        feature INTEGER, label VARCHAR, low DOUBLE, high DOUBLE, examples INTEGER
    """,
    "neuron_texts": """
        feature INTEGER, rank INTEGER, label VARCHAR, line INTEGER, value DOUBLE, tokens VARCHAR[],
        activations FLOAT[]
    """,
    "neuron_ablations": """
        label VARCHAR, arm VARCHAR, repeat INTEGER, features INTEGER[], examples INTEGER,
        loss DOUBLE, change DOUBLE, change_low DOUBLE, change_high DOUBLE
    """,
}
