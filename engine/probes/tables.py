"""The tables of a probe run. docs/tables.md describes each column."""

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
        test_lines INTEGER[]
    """,
}
