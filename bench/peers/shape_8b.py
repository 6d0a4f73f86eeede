"""Write Llama 3.1 8B's shape, with random Q4_0 blocks, as a GGUF file of 4.5 GB."""

import argparse
from pathlib import Path

import llama_cpp
from expert_shapes import OUTPUT_GAIN, Kind, Model, attention, matrix, norms, write

LAYERS, HIDDEN, MLP = 32, 4096, 14_336


def llama_8b() -> Model:
    layer = attention(HIDDEN, HIDDEN, 1024) | norms(attn=HIDDEN, ffn=HIDDEN)
    layer |= {
        "ffn_gate.weight": matrix(MLP, HIDDEN),
        "ffn_up.weight": matrix(MLP, HIDDEN),
        "ffn_down.weight": matrix(HIDDEN, MLP, gain=OUTPUT_GAIN),
    }
    return Model(
        "llama",
        Kind.Q4_0,
        hidden=HIDDEN,
        vocabulary_per_layer=128_256 // LAYERS,
        settings={
            "context_length": 131_072,
            "feed_forward_length": MLP,
            "attention.head_count": 32,
            "attention.head_count_kv": 8,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "rope.freq_base": 500_000.0,
        },
        layers=[layer] * LAYERS,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    with llama_cpp.staged(parser.parse_args().file) as partial:
        write("Llama 3.1 8B", llama_8b(), partial)
