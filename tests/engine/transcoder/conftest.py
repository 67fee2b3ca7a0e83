import torch

import engine
from engine.analyses.transcoder.clt import Transcoder
from engine.model.opening import open_model
from engine.store.queries import run_tables, stored_run

SMALL = {
    "features": 48,
    "active": 12,
    "train_tokens": 4096,
    "eval_tokens": 512,
    "intervention_tokens": 64,
    "window": 16,
    "n_positions": 40,
    "n_prefixes": 2,
}


def trained(model, **changes):
    run_id = engine.run(engine.CltConfig(model=model, **SMALL | changes))
    return run_id, run_tables(run_id, "clt")


def weights_of(run_id):
    return Transcoder.from_tensors(stored_run(run_id, "clt").artifact("clt"))


def opened(folder):
    return open_model(folder, None, engine.CltConfig())


def random_clt(depth=3, features=20, width=32, seed=0, reads="mlp_in", threshold=0.8):
    draw = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(shape, generator=draw)

    return Transcoder(
        [normal(features, width) / width**0.5 for _ in range(depth)],
        0.1 * normal(depth, features),
        threshold + 0.1 * normal(depth, features),
        [0.05 * normal(features, depth - layer, width) for layer in range(depth)],
        0.1 * normal(depth, width),
        reads,
    )


def dense_codes(clt, inputs):
    """The definition, with no sparse product: [layer, token, feature]."""
    pre = (
        inputs @ torch.stack(clt.encoders[: len(inputs)]).mT + clt.encoder_bias[: len(inputs), None]
    )
    return pre * (pre > clt.thresholds[: len(inputs), None])


def dense_writes(clt, codes):
    writes = torch.zeros(clt.n_layers, codes.shape[1], clt.decoder_bias.shape[1])
    for layer, code in enumerate(codes):
        writes[layer:] += torch.einsum("tf,fmd->mtd", code, clt.decoders[layer])
    return writes


def plain_pass(model, tokens, edit=lambda layer, inputs, output: output):
    """Plain Transformers' GPT-2: the logits, and the MLPs' inputs and outputs with the BOS."""
    inputs, outputs = [], []

    def hook(module, arguments, output):
        inputs.append(arguments[0])
        outputs.append(output)
        return edit(len(inputs) - 1, inputs, output)

    handles = [block.mlp.register_forward_hook(hook) for block in model.transformer.h]
    logits = model(tokens).logits
    for handle in handles:
        handle.remove()
    return logits, torch.stack(inputs), torch.stack(outputs)
