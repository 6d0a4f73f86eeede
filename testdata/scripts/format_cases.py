"""Write testdata/formats: a small matrix in each weight format, beside its own library's reading.

blocks.safetensors has GGUF's types. In packed.safetensors each module M has its tensors as a
checkpoint would, and M.values. Libraries decode with f32 scales, so that they round nothing.
floats.safetensors has larger modules of 8-bit and 4-bit floats, with M.shape and the M.digest of
their values.

Only the making of this data needs ModelOpt: `pip install nvidia-modelopt==0.49.0`.
"""

import hashlib
import importlib
import sys
from pathlib import Path
from typing import Any

import gguf
import mlx.core as mx
import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from compressed_tensors.compressors.mx_utils import decompress_mx_scale
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.base import PackedQuantizationCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme, dequantize
from numpy.typing import NDArray
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench" / "peers"))

import llama_cpp

FORMATS = Path(__file__).resolve().parents[1] / "formats"

# Where each block type keeps its f16 scales.
SCALE_OFFSETS = {
    "Q4_0": [0],
    "Q4_1": [0, 2],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q8_0": [0],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
    "IQ4_NL": [0],
    "IQ4_XS": [0],
    "MXFP4": [],
}

Tensors = dict[str, torch.Tensor]


def exponents(random: np.random.Generator, *shape: int) -> NDArray[np.uint8]:
    """Return E8M0 scales from the least, which blocks of zeros get, to beyond a half's range."""
    scales = random.integers(0, 250, shape, dtype=np.uint8)
    scales.flat[:2] = 0, 1
    return scales


def blocks(
    random: np.random.Generator, rows: int = 5, width: int = 512
) -> dict[str, NDArray[np.generic]]:
    """Return random blocks of each GGUF type as TYPE.raw, and gguf-py's reading as TYPE.values.

    TYPE.rounded is what becomes of `floats` in the two types that --quantize follows.
    """
    tensors: dict[str, NDArray[np.generic]] = {}
    for name, offsets in SCALE_OFFSETS.items():
        kind = gguf.GGMLQuantizationType[name]
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        raw = random.integers(0, 256, (rows * width // weights, size), dtype=np.uint8)
        for offset in offsets:
            scales = random.normal(0, 0.01, (len(raw), 1)).astype("<f2")
            scales[-1] = 3e-6  # subnormal, as the scales of real K-quants often are
            raw[:, offset : offset + 2] = scales.view(np.uint8)
        if name == "MXFP4":
            raw[:, 0] = exponents(random, len(raw))
        tensors[f"{name}.raw"] = raw.reshape(rows, -1)
        tensors[f"{name}.values"] = gguf.dequantize(raw.reshape(rows, -1), kind)
    floats = random.standard_normal((rows, width), dtype=np.float32)
    tensors["floats"] = floats
    floats[0, :32] = 0
    floats[1] = np.resize([127, -127, 0.5, -0.5, 1.5, -2.5, 63.5, -7.9375], width)  # ties
    floats[2] *= 1e-4  # subnormal scales
    for name in ["Q4_0", "Q8_0"]:
        kind = gguf.GGMLQuantizationType[name]
        tensors[f"{name}.rounded"] = gguf.dequantize(gguf.quantize(floats, kind), kind)
    nvfp4 = random.spawn(1)[0].integers(0, 256, (rows, width // 64 * 36), dtype=np.uint8)
    nvfp4[0, :3] = 0x7F, 0, 0x81
    nvfp4[nvfp4 == 0xFF] = 0xFE  # as a scale this is 480, which E4M3 lacks and no converter writes
    tensors["NVFP4.raw"] = nvfp4
    tensors["NVFP4.values"] = gguf.dequantize(nvfp4, gguf.GGMLQuantizationType.NVFP4)
    return tensors


def from_mlx(array: mx.array) -> torch.Tensor:
    if array.dtype == mx.bfloat16:
        return from_mlx(array.astype(mx.float32)).bfloat16()
    return torch.from_numpy(np.array(array))


def mlx_affine(random: np.random.Generator, bits: int, group: int) -> Tensors:
    floats = mx.array(random.standard_normal((2, 256), dtype=np.float32))
    codes, scales, biases = mx.quantize(
        floats.astype(mx.float16 if group == 32 else mx.bfloat16), group, bits
    )
    values = mx.dequantize(codes, scales.astype(mx.float32), biases.astype(mx.float32), group, bits)
    arrays = {"weight": codes, "scales": scales, "biases": biases, "values": values}
    return {name: from_mlx(array) for name, array in arrays.items()}


def mlx_mxfp4(random: np.random.Generator) -> Tensors:
    codes = mx.array(random.integers(0, 2**32, (3, 256 // 8), dtype=np.uint32))
    scales = mx.array(exponents(random, 3, 256 // 32))
    values = mx.dequantize(codes, scales, mode="mxfp4", dtype=mx.float32)
    return {"weight": from_mlx(codes), "scales": from_mlx(scales), "values": from_mlx(values)}


def gpt_oss(random: np.random.Generator) -> Tensors:
    """Return one expert, as it is once sliced from the stack."""
    codes = torch.from_numpy(random.integers(0, 256, (1, 3, 256 // 32, 16), dtype=np.uint8))
    scales = torch.from_numpy(exponents(random, 1, 3, 256 // 32))
    values = convert_moe_packed_tensors(codes, scales, dtype=torch.float32)
    return {"weight": codes[0].flatten(1), "scales": scales[0], "values": values[0].T.contiguous()}


def compressed(random: np.random.Generator, group: int, symmetric: bool) -> Tensors:
    rows, width = (3 if symmetric else 15), 256  # zero points are packed eight rows to a word
    weights = QuantizationArgs(num_bits=4, group_size=group, symmetric=symmetric)
    scheme = QuantizationScheme(targets=["Linear"], weights=weights)
    groups = (rows, width // group)
    state = {
        "weight": torch.from_numpy(random.standard_normal((rows, width))).bfloat16(),
        "weight_scale": torch.from_numpy(random.uniform(0.1, 0.4, groups)).bfloat16(),
    }
    if not symmetric:
        state["weight_zero_point"] = torch.from_numpy(random.integers(-8, 8, groups, np.int8))
    stored: Tensors = PackedQuantizationCompressor.compress(state, scheme)
    widened = stored | {"weight_scale": stored["weight_scale"].float()}
    return stored | {"values": PackedQuantizationCompressor.decompress(widened, scheme)["weight"]}


def any_codes(random: np.random.Generator, *shape: int) -> torch.Tensor:
    """Return bytes that are no NaN in E4M3."""
    codes = random.integers(0, 256, shape, dtype=np.uint8)
    codes[codes & 0x7F == 0x7F] -= 1
    return torch.from_numpy(codes)


def any_fp8(random: np.random.Generator, *shape: int) -> torch.Tensor:
    return any_codes(random, *shape).view(torch.float8_e4m3fn)


def any_scales(random: np.random.Generator, *shape: int) -> torch.Tensor:
    return torch.tensor(random.uniform(1e-4, 1e-2, shape), dtype=torch.float32)


def any_powers(random: np.random.Generator, *shape: int) -> torch.Tensor:
    return torch.from_numpy(random.integers(30, 220, shape, dtype=np.uint8))


def by_transformers(codes: torch.Tensor, name: str, scales: torch.Tensor) -> Tensors:
    values = Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)
    return {"weight": codes, name: scales, "values": values}


def transformers_floats(random: np.random.Generator) -> dict[str, Tensors]:
    """Return the forms of DeepSeek V3, Qwen, Mistral, MiniMax M3 and DeepSeek V4."""
    inverse, e8m0 = "weight_scale_inv", torch.float8_e8m0fnu
    squares, row, pairs = (
        any_fp8(random, 256, 256),
        any_fp8(random, 3, 256),
        any_codes(random, 3, 128),
    )
    powers = any_powers(random, 3, 8)
    return {
        "block": by_transformers(squares, inverse, any_scales(random, 2, 2)),
        "block_bf16": by_transformers(row, inverse, any_scales(random, 1, 2).bfloat16()),
        "tensor": by_transformers(row, inverse, any_scales(random).bfloat16())
        | {"activation_scale": any_scales(random)},
        "mxfp8": by_transformers(row, inverse, powers),
        "v4": by_transformers(row, "scale", any_powers(random, 1, 2).view(e8m0)),
        "v4_experts": by_transformers(pairs.view(torch.int8), "scale", powers.view(e8m0)),
        "f4": by_transformers(pairs.view(torch.float4_e2m1fn_x2), "scale", powers.view(e8m0)),
    }


def by_compressed_tensors(stored: Tensors, **settings: Any) -> Tensors:
    codes, scales = stored.get("weight_packed", stored.get("weight")), stored["weight_scale"]
    assert codes is not None
    if packed := "weight_packed" in stored:
        codes = unpack_fp4_from_uint8(codes, len(codes), 2 * codes.shape[1], torch.float32)
    values = dequantize(
        codes,
        (decompress_mx_scale(scales) if scales.dtype == torch.uint8 else scales).float(),
        args=QuantizationArgs(num_bits=4 if packed else 8, type="float", **settings),
        global_scale=stored.get("weight_global_scale"),
        dtype=torch.float32,
    )
    return stored | {"values": values}


def compressed_floats(random: np.random.Generator) -> dict[str, Tensors]:
    ragged = {"weight": any_fp8(random, 130, 192), "weight_scale": any_scales(random, 2, 2).half()}
    eight, four = {"weight": any_fp8(random, 3, 256)}, {"weight_packed": any_codes(random, 3, 128)}
    powers = {"weight_scale": any_powers(random, 3, 8)}
    rows = {"weight_scale": any_scales(random, 3, 1).bfloat16()}
    one = {"weight_scale": any_scales(random, 1), "input_scale": any_scales(random, 1)}
    two_levels = {
        "weight_scale": any_fp8(random, 3, 16),
        "weight_global_scale": 1 / any_scales(random, 1),
        "input_global_scale": 1 / any_scales(random, 1),
    }
    return {
        "block": by_compressed_tensors(ragged, strategy="block", block_structure=[128, 128]),
        "row": by_compressed_tensors(eight | rows, strategy="channel"),
        "tensor": by_compressed_tensors(eight | one, strategy="tensor"),
        "mxfp8": by_compressed_tensors(eight | powers, strategy="group", group_size=32),
        "mxfp4": by_compressed_tensors(four | powers, strategy="group", group_size=32),
        "nvfp4": by_compressed_tensors(four | two_levels, strategy="tensor_group", group_size=16),
    }


def by_modelopt(weight: torch.Tensor, form: str) -> Tensors:
    """Quantize a matrix, and return it as ModelOpt exports it."""
    vars(torch.jit).setdefault("script", lambda function: function)  # which it still asks for
    library = importlib.import_module("modelopt.torch.quantization.qtensor")
    settings: dict[str, Any] = {}
    if form == "nvfp4":
        codes, scales, second = library.NVFP4QTensor.quantize(weight, 16)
        stored = {"weight_scale": scales, "weight_scale_2": second}
        settings = {"double_scale": second, "block_sizes": {-1: 16}}
    elif form == "mxfp8":
        codes, scales = library.MXFP8QTensor.quantize(weight)
        stored = {"weight_scale": scales}
    elif form == "block":
        settings = {"block_sizes": {-1: 128, -2: 128}}
        codes, scales = library.FP8QTensor.quantize(weight, **settings)
        stored = {"weight_scale": scales[:, None, :, None]}
    else:
        codes, scales = library.FP8QTensor.quantize(weight, axis=0 if form == "row" else None)
        stored = {"weight_scale": scales.squeeze()}
    values = codes.dequantize(torch.float32, scale=scales, **settings)
    inputs = torch.tensor(0.01)
    return stored | {"weight": codes._quantized_data, "input_scale": inputs, "values": values}


def modelopt_floats(random: np.random.Generator) -> dict[str, Tensors]:
    shapes = {"block": (130, 160)} | dict.fromkeys(["row", "tensor", "mxfp8", "nvfp4"], (3, 256))
    return {
        form: by_modelopt(torch.from_numpy(random.standard_normal(shape, dtype=np.float32)), form)
        for form, shape in shapes.items()
    }


def by_mlx(codes: torch.Tensor, scales: torch.Tensor, mode: str, **whole: torch.Tensor) -> Tensors:
    stored = {"weight": codes.view(torch.uint32), "scales": scales}
    arrays = [mx.array(tensor.numpy()) for tensor in stored.values()]
    settings = {name: mx.array(tensor.numpy()) for name, tensor in whole.items()}
    values = mx.dequantize(*arrays, mode=mode, dtype=mx.float32, **settings)
    return stored | whole | {"values": from_mlx(values)}


def rounded_by_mlx(random: np.random.Generator, dtype: torch.dtype) -> Tensors:
    """Return floats, and what MLX makes of them in mxfp8."""
    floats = random.standard_normal((4, 256)) * 2.0 ** random.integers(-16, 1, (4, 256))
    floats[0] = random.integers(-448, 449, 256) / 2.0 ** random.integers(0, 12, 256)  # ties
    floats[0, ::32] = 448, 449, 450, -447, 224, 225, 480, 512
    floats[1, :32] = 0
    weight = torch.from_numpy(floats).to(dtype)
    array = mx.array(weight.float().numpy())
    rounded = mx.quantize(array.astype(mx.bfloat16) if dtype.itemsize == 2 else array, mode="mxfp8")
    values = mx.dequantize(*rounded, mode="mxfp8", dtype=mx.float32)
    return {"weight": weight, "values": from_mlx(values)}


def mlx_floats(random: np.random.Generator) -> dict[str, Tensors]:
    four = any_codes(random, 3, 128), any_codes(random, 3, 16)
    return {
        "mxfp8": by_mlx(any_codes(random, 3, 256), any_powers(random, 3, 8), "mxfp8"),
        "nvfp4": by_mlx(*four, "nvfp4"),
        "nvfp4_global": by_mlx(*four, "nvfp4", global_scale=any_scales(random)),
    }


def small_floats(random: np.random.Generator) -> Tensors:
    libraries = {
        "transformers": transformers_floats(random),
        "compressed": compressed_floats(random),
        "modelopt": modelopt_floats(random),
        "mlx": mlx_floats(random),
        "unrounded": {
            "f32": rounded_by_mlx(random, torch.float32),
            "bf16": rounded_by_mlx(random, torch.bfloat16),
        },
    }
    tensors: Tensors = {}
    for library, modules in libraries.items():
        for form, own in modules.items():
            values = own.pop("values")
            digest = hashlib.sha256(values.numpy().tobytes()).digest()
            own["digest"] = torch.tensor(list(digest), dtype=torch.uint8)
            own["shape"] = torch.tensor(values.shape, dtype=torch.float32)
            for name, tensor in own.items():
                tensors[f"{library}_{form}.{name}"] = tensor.contiguous().clone()
    return tensors


def main() -> None:
    random = np.random.default_rng(0)
    with llama_cpp.staged(FORMATS / "blocks.safetensors") as partial:
        safetensors.numpy.save_file(blocks(random), partial)
    modules = {
        f"mlx{bits}g{group}": mlx_affine(random, bits, group)
        for bits in [2, 3, 4, 5, 6, 8]
        for group in [32, 64, 128]
    } | {
        "mlx_mxfp4": mlx_mxfp4(random),
        "gpt_oss": gpt_oss(random),
        "int4g32": compressed(random, 32, symmetric=True),
        "int4g128": compressed(random, 128, symmetric=True),
        "int4g32_zeros": compressed(random, 32, symmetric=False),
    }
    tensors = {f"{m}.{name}": t for m, own in modules.items() for name, t in own.items()}
    with llama_cpp.staged(FORMATS / "packed.safetensors") as partial:
        safetensors.torch.save_file(tensors, partial)
    with llama_cpp.staged(FORMATS / "floats.safetensors") as partial:
        safetensors.torch.save_file(small_floats(random), partial)


if __name__ == "__main__":
    main()
