"""Lens and trajectory tables, summed up for reading. No torch: the dashboard uses this too."""

import pandas as pd

from engine.core.fields import layer_name

BAR_WIDTH = 44


def sizes_sentence(data: pd.DataFrame) -> str:
    row = data.iloc[0]
    fitted = f"Fitted on {row['train_tokens']:,} tokens" if row["train_tokens"] else "Imported"
    return (
        f"{fitted}; measured on {row['eval_tokens']:,} held-out tokens from "
        f"{row['eval_documents']:,} documents."
    )


def lens_report(tables: dict[str, pd.DataFrame]) -> str:
    metrics = ["kl", "entropy", "agreement", "loss"]
    wide = tables["lens_layers"].pivot(index="layer", columns="lens", values=metrics)
    shown = [(metric, lens) for metric in metrics for lens in ("logit", "tuned")]
    shown.insert(1, ("kl", "untrained"))
    table = wide[shown].rename(index=layer_name).rename_axis(columns=[None, None])
    kl = wide["kl"]
    unit = max(kl.max(axis=None), 1e-9) / BAR_WIDTH
    curve = [
        f"{layer_name(layer) if mark == '.' else '':>5} |{mark * round(value / unit)} {value:.2f}"
        for layer, row in kl.iterrows()
        for mark, value in ((".", row["logit"]), ("#", row["tuned"]))
    ]
    means = [
        f"  {row.lens:<10}{row.kl:8.3f}  ({row.kl_low:.3f} to {row.kl_high:.3f})"
        for row in tables["lens_means"].itertuples()
    ]
    parts = [
        sizes_sentence(tables["lens_data"]),
        table.to_string(float_format="{:.3f}".format),
        "\n".join(["KL to the final output, in nats (. logit lens, # tuned lens)", *curve]),
        "\n".join(["Mean KL over the layers before the last, with its 95% interval", *means]),
    ]
    return "\n\n".join(parts)


def trajectory_report(tables: dict[str, pd.DataFrame]) -> str:
    parts = []
    for lens, cells in tables["trajectory_cells"].groupby("lens"):
        tokens = tables["trajectory_tokens"].query("lens == @lens").set_index("position")
        grid = cells.pivot(index="position", columns="layer", values="top_token")
        grid = grid.rename(columns=layer_name).assign(settles=tokens["settles"].map(layer_name))
        grid.index = pd.Index(tokens["token"], name="after")
        parts.append(f"Top prediction of the {lens} lens\n{grid.to_string()}")
    return "\n\n".join(parts)
