"""Attribution graphs: their edges, their pruning and their export."""

import json
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file, save_file

import engine
from engine.analyses.transcoder import graph as graph_run
from engine.analyses.transcoder.attribution import attribute
from engine.analyses.transcoder.pruning import Kinds, prune
from engine.cli.main import main
from engine.core.errors import InputError
from engine.core.progress import Progress
from engine.model.frozen import Frozen, why_untraceable
from engine.model.opening import open_model
from tests.engine.transcoder.conftest import opened, random_clt, trained
from tests.tiny import FAMILIES, reference

TOKENS = torch.tensor([0, 40, 51, 62, 73, 84])


@torch.no_grad()
def traced(folder, clt):
    model = opened(folder)
    frozen = Frozen(model, TOKENS, clt.reads)
    codes = clt.codes(frozen.inputs[:, 1:])
    return codes, attribute(
        frozen, torch.arange(1, len(TOKENS)), clt, codes, model.head, Progress()
    )


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"opt"}))
def test_a_nodes_edges_and_bias_sum_to_its_preactivation(tiny, family):
    codes, graph = traced(tiny(family), random_clt())
    activations = torch.cat([code.values for code in codes])
    totals = graph.edges.sum(1) + graph.biases
    torch.testing.assert_close(totals[: len(activations)], activations, atol=1e-4, rtol=1e-4)
    assert graph.gap < 1e-4 and not graph.edges.triu()[: len(activations), : len(activations)].any()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_that_cannot_be_frozen_is_known_without_a_transcoder(tiny, family, dtype):
    model = open_model(tiny(family), None, engine.CltConfig(dtype=dtype))
    assert bool(why_untraceable(model, "mlp_in")) == (family == "opt")


def test_a_graph_whose_edges_miss_their_nodes_is_stored_as_failed(tiny, tiny_clt, tmp_path):
    """A feature with a huge bias loses its inputs to rounding."""
    main(["export-clt", tiny_clt, str(tmp_path / "clt")])
    weights = load_file(tmp_path / "clt" / "W_enc_2.safetensors")
    weights["b_enc_2"][0] = 1e8
    save_file(weights, tmp_path / "clt" / "W_enc_2.safetensors")
    imported, _ = trained(tiny(), checkpoint=tmp_path / "clt")
    graph = engine.run(engine.GraphConfig(clt=imported, prompt="good food"))
    checks = engine.query("SELECT name, passed FROM checks WHERE run_id = ?", [graph])
    assert checks.to_numpy().tolist() == [["edges_sum_to_nodes", False]]


def test_a_model_whose_attention_cannot_be_frozen_is_refused(tiny):
    with pytest.raises(InputError, match="not linear"):
        engine.run(engine.GraphConfig(clt=trained(tiny("opt"))[0], prompt="good food"))


def test_an_edge_predicts_an_intervention_on_a_separately_frozen_model(tiny):
    """Plain Transformers, with softmax, each norm and each MLP replaying the real pass."""
    clt, (model, _) = random_clt(), reference(tiny())
    codes, graph = traced(tiny(), clt)
    tape, softmax = [], torch.nn.functional.softmax

    def run(shifts):
        replay, inputs = iter(list(tape)), []

        def held(value):
            tape.append(value)
            return next(replay, value)

        def norm(x, _shape, weight, bias, eps):
            x = x - x.mean(-1, keepdim=True)
            return x / held((x.square().mean(-1, keepdim=True) + eps).sqrt()) * weight + bias

        def mlp(_module, given, output):
            inputs.append(given[0][0])
            return held(output) + shifts[len(inputs) - 1]

        handles = [block.mlp.register_forward_hook(mlp) for block in model.transformer.h]
        with (
            mock.patch("torch.nn.functional.softmax", lambda *a, **k: held(softmax(*a, **k))),
            mock.patch("torch.nn.functional.layer_norm", norm),
        ):
            logits = model(TOKENS[None]).logits[0, -1]
        for handle in handles:
            handle.remove()
        pre = [
            (inputs[n][code.tokens + 1] * clt.encoders[n][code.features]).sum(1)
            for n, code in enumerate(codes)
        ]
        return torch.cat([*pre, (logits - logits.mean())[graph.logits]])

    intact, first = run(torch.zeros(3, 6, 32)), 0
    n_features = sum(len(code.values) for code in codes)
    targets = [*range(n_features), *range(len(graph.edges))[-len(graph.logits) :]]
    for layer, code in enumerate(codes):
        for entry in (0, len(code.values) - 1):
            shifts = torch.zeros(3, 6, 32)
            write = code.values[entry] * clt.decoders[layer][code.features[entry]]
            shifts[layer:, code.tokens[entry] + 1] = -write
            edges = graph.edges[targets, first + entry]
            torch.testing.assert_close(intact - run(shifts), edges, atol=2e-5, rtol=1e-3)
        assert edges.abs().max() > 1e-3
        first += len(code.values)


def test_scores_and_pruning_of_a_worked_example():
    edges = torch.zeros(4, 4)  # A feature, an error, a token, a logit.
    edges[0, 2], edges[3, 0], edges[3, 1] = 2, 3, -1
    pruned = prune(edges, Kinds(1, 1, 1), torch.ones(1), 0.8, 0.98)
    assert pruned.influence.tolist() == [0.75, 0.25, 0.75, 0]
    assert (pruned.replacement, pruned.completeness) == pytest.approx((0.75, 2.5 / 2.75))
    assert pruned.nodes.tolist() == [True, False, True, True]
    assert (pruned.sources.tolist(), pruned.targets.tolist()) == ([2, 0], [0, 3])


def test_the_export_is_a_connected_graph_with_distinct_ids(tiny_clt, capsys):
    run_id = engine.run(engine.GraphConfig(clt=tiny_clt, prompt='good "food"'))
    main(["export-graph", run_id])
    graph = json.loads(capsys.readouterr().out)
    nodes = {node["node_id"]: node for node in graph["nodes"]}
    sources, targets = ({link[end] for link in graph["links"]} for end in ("source", "target"))
    assert len(nodes) == len(graph["nodes"]) and sources | targets <= set(nodes)
    assert "".join(graph["metadata"]["prompt_tokens"][1:]) == 'good "food"'
    for name, node in nodes.items():
        if node["feature_type"] == "cross layer transcoder":
            layer, feature, _ = map(int, name.split("_"))
            assert node["feature"] == (layer + feature) * (layer + feature + 1) // 2 + feature
            assert name in sources and name in targets
        elif node["feature_type"] == "logit":
            assert f"(p={node['token_prob']:.3f})" in node["clerp"] and node["layer"] == "4"
    assert len({node["feature_type"] for node in nodes.values()}) == 4


def test_a_long_prompt_is_refused_with_an_estimate_before_any_pass(tiny, monkeypatch):
    run_id, _ = trained(tiny(max_position_embeddings=4096), active=48)
    monkeypatch.setattr(graph_run, "Frozen", None)
    with pytest.raises(InputError, match=r"1,000 tokens make about 4\d,\d+ feature nodes.* GB"):
        engine.run(engine.GraphConfig(clt=run_id, prompt="x" * 1000))
