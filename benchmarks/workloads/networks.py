"""Neural networks as ONNX files. MiniLM is downloaded, and the others are exported from torch with seeded weights."""

import warnings
from functools import partial

import numpy as np

from benchmarks.harness import Workload
from benchmarks.workloads.programs import normal
from benchmarks.workloads.runtimes import RUNTIMES, each_of, on_runtimes, once

WORDS, LAYERS, GROUPS, DEPTH = 16_000, 10, 3, 64
CACHES = [f"cache{number}" for number in range(2 * LAYERS)]


def tokens(*shape):
    return np.random.default_rng(shape).integers(1000, WORDS, shape)


def minilm(file, shapes, folder):
    from huggingface_hub import hf_hub_download

    ids = [tokens(*shape) for shape in shapes]
    feeds = [{"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": np.zeros_like(x)} for x in ids]
    return on_runtimes(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"), partial(each_of, feeds), RUNTIMES
    )


def exported(folder, name, arguments, feeds, open_axes):
    import torch

    from benchmarks.workloads import torch_modules

    torch.manual_seed(0)
    module, path = getattr(torch_modules, name)(*arguments).eval(), folder / "model.onnx"
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        example = tuple(map(torch.from_numpy, feeds.values()))
        torch.onnx.export(
            module, example, path, input_names=list(feeds), dynamic_axes=open_axes, opset_version=17, dynamo=False
        )
    return path


def network(name, shape, folder):
    feeds = {"x": normal(*shape)}
    return on_runtimes(exported(folder, name, (), feeds, {"x": {0: "batch"}}), partial(once, feeds), RUNTIMES)


def tagger(folder):
    feeds = [{"x": tokens(1, length)} for length in range(8, 48, 4)]
    path = exported(folder, "Tagger", [WORDS], feeds[0], {"x": {0: "batch", 1: "length"}})
    return on_runtimes(path, partial(each_of, feeds), RUNTIMES)


def continued(pieces, caches, run):
    """Feeds given tokens and not the likeliest, so that a near tie cannot send two engines different ways."""
    all_logits = []
    for piece in pieces:
        logits, *caches = run({"tokens": piece, **dict(zip(CACHES, caches))})
        all_logits.append(logits)
    return [*all_logits, *caches]


def llama(past, length, steps, folder):
    example = {"tokens": tokens(1, 3)} | dict.fromkeys(CACHES, normal(1, GROUPS, 5, DEPTH))
    open_axes = {"tokens": {0: "batch", 1: "length"}} | {name: {0: "batch", 2: "past"} for name in CACHES}
    path = exported(folder, "Llama", [LAYERS, GROUPS, DEPTH, WORDS], example, open_axes)
    caches = list(normal(len(CACHES), 1, GROUPS, past, DEPTH))
    return on_runtimes(path, partial(continued, tokens(steps, 1, length), caches), RUNTIMES)


_downloaded, _exported = (partial(Workload, needs=(each,)) for each in ("huggingface_hub", "torch"))
_SENTENCES = [(1, int(length)) for length in np.random.default_rng(0).permutation(range(5, 65))]
_IMAGE = (1, 3, 224, 224)

MODELS = {
    "minilm-varied": _downloaded(
        partial(minilm, "model", _SENTENCES), "all-MiniLM-L6-v2 on 60 texts of 5 to 64 tokens"
    ),
    "minilm-batch": _downloaded(partial(minilm, "model", [(8, 128)]), "The same on a batch of 8 texts of 128 tokens"),
    # A last bit decides which way an activation is rounded, and the layers after it enlarge that.
    "minilm-int8": _downloaded(
        partial(minilm, "model_quantized", _SENTENCES), "The 60 texts on its quantised file", tolerance=0.25
    ),
    "resnet18": _exported(partial(network, "ResNet", _IMAGE), "ResNet-18 on an image of 224 by 224"),
    "mobilenet": _exported(partial(network, "MobileNet", _IMAGE), "MobileNetV2 on the same"),
}
FAMILIES = {
    "llama-prefill": _exported(
        partial(llama, 0, 256, 1), f"A Llama decoder of {LAYERS} layers as wide as SmolLM2-135M's, on 256 tokens"
    ),
    "llama-token": _exported(partial(llama, 256, 1, 16), "One more token, fed the caches of the step before", count=16),
    "whisper": _exported(partial(network, "Whisper", (1, 80, 3000)), "The encoder of whisper-tiny on 30 s of sound"),
    "vit": _exported(partial(network, "VisionTransformer", _IMAGE), "ViT-S/16 on an image of 224 by 224"),
    "unet": _exported(partial(network, "UNet", (1, 3, 256, 256)), "A U-Net of 32 to 512 channels on 256 by 256"),
    "gru-tagger": _exported(tagger, "Two bidirectional GRU layers of 256 units on 10 texts of 8 to 44 words"),
}
