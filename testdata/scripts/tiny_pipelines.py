"""Make tiny random image models in testdata/images/pipelines, and diffusers' pictures of them.

Models that have a file in common share it by a link. cases.json lists the requests, whose noise,
inputs and pictures are in cases/. The quantized models are named and saved by mflux, which needs
`pip install --no-deps mflux==0.17.5 piexif platformdirs toml`.
"""

import copy
import json
import os
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import diffusers
import mlx.core as mx
import numpy as np
import safetensors.torch
import torch
import transformers
from mlx.utils import tree_flatten
from PIL import Image

import tiny_encoders

ROOT = Path(__file__).resolve().parents[1] / "images" / "pipelines"
T5_ROWS = 40
SIZES = {"num_attention_heads": 4, "attention_head_dim": 16, "axes_dims_rope": (4, 6, 6)}
SIZES |= {"in_channels": 64, "joint_attention_dim": 32}
SCHNELL, DEV, KREA = "FLUX.1-schnell", "FLUX.1-dev", "FLUX.1-Krea-dev"
KONTEXT, QWEN, EDIT, PLUS = (
    "FLUX.1-Kontext-dev",
    "Qwen-Image",
    "Qwen-Image-Edit",
    "Qwen-Image-Edit-2509",
)
# The square needs no scaling, in which Pillow rounds twice.
INPUTS = {"wide": (70, 30), "square": (32, 32)}
# Another prompt, input or guidance gives a picture at most this near, in dB. Tests ask for 40.
DIFFERENT = 30
# T5 does not scale its scores. The rest give attention, and so the inputs, a large share.
GAINS = {"SelfAttention.q": 0.5, "encoder.conv_out": 3}
GAINS |= {"attn.norm_q": 2, "attn.norm_added_q": 2, "attn.to_v.w": 3, "add_v_proj.w": 1.5}


@dataclass
class Case:
    name: str
    model: str
    prompt: str = "the quick brown fox"
    negative: str = ""
    inputs: tuple[str, ...] = ()
    steps: int = 2
    guidance: float = 0
    sync_steps: int = 0
    stages: int = 0
    # The steps after which the picture is shown, if it is a partial one.
    shown: int = 0

    @property
    def size(self) -> tuple[int, int]:
        return (24, 40) if "FLUX" in self.model else (32, 48)


CASES = [
    Case("schnell", SCHNELL),
    Case("dev", DEV, steps=3, guidance=3.5),
    Case("krea", KREA, "A café's sign", guidance=4.5),
    Case("kontext", KONTEXT, inputs=("wide",), guidance=2.5),
    Case("qwen", QWEN, steps=3, guidance=4),
    Case("qwen-unguided", QWEN, guidance=1),
    Case("edit", EDIT, inputs=("square",), guidance=4),
    Case("edit-2509", PLUS, negative="a dog", inputs=("wide", "square"), guidance=3),
    Case("mflux-kontext", KONTEXT + "-4bit", inputs=("square",), guidance=2.5),
    Case("mflux-edit-2509", PLUS + "-4bit", inputs=("wide",), guidance=4),
    Case("dev-partial", DEV, steps=3, guidance=3.5, shown=2),
    Case("kontext-bands", KONTEXT, inputs=("wide",), steps=3, guidance=2.5, sync_steps=1, stages=3),
    Case("qwen-bands", QWEN, steps=3, guidance=4, sync_steps=1, stages=2),
]


def randomized(model: Any) -> Any:
    """Give every weight a say, in numbers that bf16 has."""
    for name, weight in model.named_parameters():
        if name.endswith("bias") and "relative" not in name:
            weight.normal_(0, 0.1)
        elif weight.squeeze().dim() == 1:
            weight.normal_(1, 0.2)
        elif "embedding" in name or "embed_tokens" in name or "shared" in name:
            weight.normal_()
        else:  # of a filter for videos only one frame counts
            inputs = weight[0].numel() / (weight.shape[2] if weight.dim() == 5 else 1)
            weight.normal_(0, inputs**-0.5)
        weight *= next((gain for part, gain in GAINS.items() if part in name), 1)
        weight.copy_(weight.bfloat16())
    return model.eval()


def flux_transformer(blocks: int) -> Any:
    return diffusers.FluxTransformer2DModel(
        num_layers=blocks,
        num_single_layers=blocks,
        pooled_projection_dim=32,
        guidance_embeds=True,
        **SIZES,
    )


def flux_parts(tokenizers: Path) -> dict[str, Any]:
    (tokenizers / "tokenizer_2").mkdir()
    specials = ["<|startoftext|>", "<|endoftext|>"]
    clip = tiny_encoders.byte_level(
        tokenizers / "tokenizer", transformers.CLIPTokenizer, specials, "</w>"
    )
    t5 = tiny_encoders.sentence_piece(tokenizers / "tokenizer_2")
    write_json(tokenizers / "tokenizer_2" / "tokenizer_config.json", {"model_max_length": T5_ROWS})
    clip.model_max_length = 20
    clip_config = transformers.CLIPTextConfig(
        vocab_size=len(clip),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=20,
        bos_token_id=0,
        eos_token_id=2,
    )
    t5_config = transformers.T5Config(
        vocab_size=len(t5),
        d_model=32,
        d_kv=16,
        d_ff=32,
        num_layers=2,
        num_heads=2,
        feed_forward_proj="gated-gelu",
    )
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        block_out_channels=(8, 8, 16),
        layers_per_block=1,
        latent_channels=16,
        norm_num_groups=4,
        scaling_factor=0.6,
        shift_factor=0.1159,
        use_quant_conv=False,
        use_post_quant_conv=False,
    )
    return {
        "scheduler": diffusers.FlowMatchEulerDiscreteScheduler(shift=3, use_dynamic_shifting=True),
        "tokenizer": clip,
        "tokenizer_2": t5,
        "text_encoder": randomized(transformers.CLIPTextModel(clip_config)),
        "text_encoder_2": randomized(transformers.T5EncoderModel(t5_config)),
        "transformer": randomized(flux_transformer(2)),
        "vae": randomized(vae),
    }


def qwen_transformer(blocks: int) -> Any:
    return diffusers.QwenImageTransformer2DModel(num_layers=blocks, **SIZES)


def qwen_parts(tokenizers: Path) -> dict[str, Any]:
    specials = [f"<|{mark}|>" for mark in ["endoftext", *tiny_encoders.QWEN_MARKS]]
    tokenizer = tiny_encoders.byte_level(
        tokenizers / "tokenizer", transformers.Qwen2Tokenizer, specials
    )
    images = transformers.Qwen2VLImageProcessor(patch_size=2, min_pixels=16, max_pixels=256)
    images.save_pretrained(tokenizers / "processor")
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
    config = transformers.Qwen2_5_VLConfig(
        text_config={
            "vocab_size": len(tokenizer),
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "rope_parameters": rope,
            "bos_token_id": None,
            "eos_token_id": None,
        },
        vision_config={
            "depth": 2,
            "hidden_size": 32,
            "intermediate_size": 20,
            "num_heads": 2,
            "patch_size": 2,
            "window_size": 8,
            "fullatt_block_indexes": [1],
            "out_hidden_size": 32,
        },
        image_token_id=tokenizer.convert_tokens_to_ids("<|image_pad|>"),
        vision_start_token_id=tokenizer.convert_tokens_to_ids("<|vision_start|>"),
    )
    encoder = randomized(transformers.Qwen2_5_VLForConditionalGeneration(config))
    encoder.register_forward_pre_hook(tiny_encoders.with_token_kinds, with_kwargs=True)
    vae = diffusers.AutoencoderKLQwenImage(base_dim=4, dim_mult=[1, 2, 2, 2])
    return {
        "scheduler": diffusers.FlowMatchEulerDiscreteScheduler(
            use_dynamic_shifting=True, max_shift=0.9, max_image_seq_len=8192, shift_terminal=0.02
        ),
        "tokenizer": tokenizer,
        "processor": transformers.Qwen2VLProcessor(
            images, tokenizer, transformers.Qwen2VLVideoProcessor()
        ),
        "text_encoder": encoder,
        "transformer": randomized(qwen_transformer(4)),
        "vae": randomized(vae),
    }


def write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", "utf-8")


def released_tensors(model: Any) -> dict[str, torch.Tensor]:
    with tempfile.TemporaryDirectory() as saved:
        model.save_pretrained(saved)
        tensors = safetensors.torch.load_file(next(Path(saved).glob("*.safetensors")))
    prefix = "text_model." if "final_layer_norm.bias" in tensors else ""
    return {prefix + k: v.bfloat16() for k, v in tensors.items() if "lm_head" not in k}


def save_weights(folder: Path, model: Any) -> None:
    """A transformer has a shard for each block, and one for what schnell lacks."""
    tensors = released_tensors(model)
    stem = "model" if "text" in folder.name else "diffusion_pytorch_model"
    if folder.name != "transformer":
        safetensors.torch.save_file(tensors, folder / f"{stem}.safetensors")
        return
    groups = {
        name: ".".join(name.split(".")[:2]) if "blocks" in name or "guidance" in name else ""
        for name in tensors
    }
    order = sorted(set(groups.values()))
    files = {
        name: f"{stem}-{order.index(group) + 1:05}-of-{len(order):05}.safetensors"
        for name, group in groups.items()
    }
    for file in set(files.values()):
        shard = {name: tensors[name] for name in tensors if files[name] == file}
        safetensors.torch.save_file(shard, folder / file)
    write_json(folder / f"{stem}.safetensors.index.json", {"weight_map": files})


def quantized(name: str, weight: Any) -> tuple[Any, dict[str, int]]:
    """mflux has groups of 64, for which some of these matrices are too narrow."""
    settings = {
        "bits": 8 if "img_mod" in name else 4,
        "group_size": 32 if weight.shape[1] % 64 else 64,
    }
    return mx.quantize(weight, **settings), settings


def to_mlx(tensor: torch.Tensor) -> Any:
    return mx.array(tensor.float().numpy()).astype(mx.bfloat16)


def save_as_mflux(folder: Path, model: Any, family: str) -> None:
    """Leave the model with the numbers that were saved."""
    mappings = import_module(
        f"mflux.models.{family.lower()}.weights.{family.lower()}_weight_mapping"
    )
    mapper = import_module("mflux.models.common.weights.mapping.weight_mapper").WeightMapper
    saver = import_module("mflux.models.common.weights.saving.model_saver").ModelSaver
    names = {"text_encoder": "clip_encoder", "text_encoder_2": "t5_encoder"}
    part = names.get(folder.name, folder.name) if family == "Flux" else folder.name
    mapping = getattr(getattr(mappings, family + "WeightMapping"), f"get_{part}_mapping")()
    tensors = {name: to_mlx(tensor) for name, tensor in released_tensors(model).items()}
    blocks: Any = model.config.num_layers if part == "t5_encoder" else None
    saved = dict(tree_flatten(mapper.apply_mapping(tensors, mapping, num_blocks=blocks)))
    if part == "t5_encoder":  # whose mapping is for 24 blocks
        saved = {k: v for k, v in saved.items() if "t5_" not in k or int(k.split(".")[1]) < blocks}
    if part == "transformer":  # the mflux that exo uses has no such bias
        saved.pop("norm_out.linear.bias", None)
        model.norm_out.linear.bias.zero_()
    if part != "text_encoder":
        for name, weight in list(saved.items()):
            if weight.ndim == 2 and weight.shape[1] % 32 == 0:
                keys = [name.removesuffix("weight") + key for key in ["weight", "scales", "biases"]]
                saved.update(zip(keys, quantized(name, weight)[0], strict=True))
        for name, weight in model.named_parameters():
            if weight.dim() == 2 and weight.shape[1] % 32 == 0:
                (codes, *levels), settings = quantized(name, to_mlx(weight))
                exact = mx.dequantize(codes, *(x.astype(mx.float32) for x in levels), **settings)
                weight.copy_(torch.tensor(np.array(exact)))
    module = SimpleNamespace(parameters=lambda: saved)
    saver._save_weights(str(folder.parent), 4, module, folder.name)


def save(name: str, pipeline: Any, tokenizers: Path) -> Any:
    folder, family = ROOT / name, "Flux" if "FLUX" in name else "Qwen"
    shutil.copytree(tokenizers, folder)
    for part, model in pipeline.components.items():
        if hasattr(model, "state_dict"):
            config: Any = model.config if "text" in part else None
            config.save_pretrained(folder / part) if config else model.save_config(folder / part)
            if name.endswith("bit"):
                save_as_mflux(folder / part, model, family)
            else:
                save_weights(folder / part, model)
    if not name.endswith("bit"):
        pipeline.save_config(folder)
        pipeline.scheduler.save_config(folder / "scheduler")
    elif family == "Qwen":  # exo's repositories also have the original's small files
        for file in (ROOT / PLUS).rglob("*.json"):
            if not (to := folder / file.relative_to(ROOT / PLUS)).exists():
                to.parent.mkdir(exist_ok=True)
                shutil.copy(file, to)
    if family == "Qwen":
        start = "".join(pipeline.prompt_template_encode.partition("user\n")[:2])
        pipeline.prompt_template_encode_start_idx = len(pipeline.tokenizer.encode(start))
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def make_pipelines(scratch: Path) -> dict[str, Any]:
    for family in ["flux", "qwen"]:
        (scratch / family / "tokenizer").mkdir(parents=True)
    flux, qwen = flux_parts(scratch / "flux"), qwen_parts(scratch / "qwen")
    unguided = type(flux["transformer"]).from_config(
        flux["transformer"].config, guidance_embeds=False
    )
    unguided.load_state_dict(flux["transformer"].state_dict(), strict=False)
    schnell = {"transformer": unguided, "scheduler": diffusers.FlowMatchEulerDiscreteScheduler()}
    pipelines = {
        DEV: diffusers.FluxPipeline(**flux),
        KREA: diffusers.FluxPipeline(**flux),
        SCHNELL: diffusers.FluxPipeline(**flux | schnell),
        KONTEXT: diffusers.FluxKontextPipeline(**flux),
        KONTEXT + "-4bit": diffusers.FluxKontextPipeline(
            **copy.deepcopy(flux) | {"transformer": randomized(flux_transformer(1))}
        ),
        QWEN: diffusers.QwenImagePipeline(**{k: v for k, v in qwen.items() if k != "processor"}),
        EDIT: diffusers.QwenImageEditPipeline(**qwen),
        PLUS: diffusers.QwenImageEditPlusPipeline(**qwen),
        PLUS + "-4bit": diffusers.QwenImageEditPlusPipeline(
            **qwen | {"transformer": randomized(qwen_transformer(1))}
        ),
    }
    return {
        name: save(name, pipeline, scratch / name[:4].lower())
        for name, pipeline in pipelines.items()
    }


def link_copies() -> None:
    first: dict[bytes, Path] = {}
    for file in sorted(ROOT.rglob("*.*"), key=lambda file: (DEV not in file.parts, file.parts)):
        large = file.is_file() and file.stat().st_size > 2000
        if large and (original := first.setdefault(file.read_bytes(), file)) != file:
            file.unlink()
            file.symlink_to(os.path.relpath(original, file.parent))


def in_bands(transformer: Any, case: Case, down: int, tokens: int) -> Any:
    """Return a forward method that, after the synchronous steps, takes one band after another.

    A band refreshes its own keys and values, and the first also the text's. Those of all other rows
    are as they were last left. Each branch has its own.
    """
    whole, branches = transformer.forward, 2 if "Qwen" in case.model else 1
    kept: dict[tuple[int, str], torch.Tensor] = {}
    calls = 0

    def run(options: dict[str, Any], branch: int, band: slice | None) -> torch.Tensor:
        image = torch.zeros(options["hidden_states"].shape[1], dtype=torch.bool)
        image[band or slice(None)] = True
        text = torch.full(options["encoder_hidden_states"].shape[1:2], bool(image[0]))

        def keep(name: str) -> Any:
            fresh = (
                text if "add_" in name else torch.cat([text, image]) if "single" in name else image
            )

            def hook(_module: Any, _inputs: Any, new: torch.Tensor) -> torch.Tensor:
                kept[branch, name] = torch.where(fresh[:, None], new, kept.get((branch, name), new))
                return kept[branch, name]

            return hook

        with ExitStack() as hooks:
            for name, module in transformer.named_modules():
                if name.endswith(("to_k", "to_v", "add_k_proj", "add_v_proj")):
                    hooks.enter_context(module.register_forward_hook(keep(name)))
            return torch.as_tensor(whole(**options)[0][:, band or slice(None)])

    def forward(**options: Any) -> tuple[torch.Tensor]:
        nonlocal calls
        (step, branch), calls = divmod(calls, branches), calls + 1
        if step < case.sync_steps:
            return (run(options, branch, None),)
        edges = [i * down // case.stages * (tokens // down) for i in range(case.stages + 1)]
        bands = map(slice, edges, edges[1:])
        return (torch.cat([run(options, branch, band) for band in bands], 1),)

    return forward


def paint(pipeline: Any, case: Case) -> Image.Image:
    (width, height), unit = case.size, 2 * pipeline.vae_scale_factor
    area, tokens = width * height, width * height // unit**2
    noise = np.fromfile(ROOT / "cases" / "noise.f32", "<f4")[: tokens * 64]
    options: dict[str, Any] = {"prompt": case.prompt, "width": width, "height": height}
    options |= {"latents": torch.tensor(noise).view(1, -1, 64), "num_inference_steps": case.steps}
    if inputs := [Image.open(ROOT / "cases" / f"{name}.png") for name in case.inputs]:
        options["image"] = inputs if "2509" in case.model else inputs[0]
    if case.shown:  # the step to a sigma of zero removes all noise at once
        options["sigmas"] = np.linspace(1, 1 / case.steps, case.steps)[: case.shown]
    module = import_module(type(pipeline).__module__)
    scaled = diffusers.pipelines.qwenimage.pipeline_qwenimage_edit_plus.calculate_dimensions
    with ExitStack() as patches:
        if "FLUX" in case.model:
            options |= {"guidance_scale": case.guidance, "max_sequence_length": T5_ROWS}
        else:
            options |= {"true_cfg_scale": case.guidance, "negative_prompt": case.negative or " "}
        # The makers scale an input to the usual area. exoc takes that of the picture.
        if inputs and "FLUX" in case.model:
            sizes = [scaled(area, inputs[0].width / inputs[0].height)]
            patches.enter_context(patch.object(module, "PREFERRED_KONTEXT_RESOLUTIONS", sizes))
            options["max_area"] = area
        elif inputs:
            usual = module.calculate_dimensions
            patches.enter_context(
                patch.object(
                    module,
                    "calculate_dimensions",
                    lambda target, ratio: usual(area if target == 1024**2 else target, ratio),
                )
            )
        if case.sync_steps:
            forward = in_bands(pipeline.transformer, case, height // unit, tokens)
            patches.enter_context(patch.object(pipeline.transformer, "forward", forward))
        picture: Image.Image = pipeline(**options).images[0]
    return picture


def psnr(a: Image.Image, b: Image.Image) -> float:
    error = np.mean((np.asarray(a, float) - np.asarray(b, float)) ** 2)
    return float(10 * np.log10(255**2 / max(error, 1e-9)))


def check_sensitive(pipeline: Any, case: Case, picture: Image.Image) -> None:
    others = {"prompt": replace(case, prompt="jumps over a lazy dog")}
    if case.guidance:
        others["guidance"] = replace(case, guidance=case.guidance + 2)
    if case.inputs:
        others["input"] = replace(case, inputs=(case.inputs[0] + "-negative", *case.inputs[1:]))
    if case.negative:
        others["negative"] = replace(case, negative="")
    if case.sync_steps:
        others["bands"] = replace(case, sync_steps=0)
    near = {what: round(psnr(picture, paint(pipeline, other))) for what, other in others.items()}
    print(case.name, near)
    assert max(near.values()) <= DIFFERENT


def write_inputs(folder: Path) -> None:
    folder.mkdir()
    np.random.default_rng(0).standard_normal(15 * 64).astype("<f4").tofile(folder / "noise.f32")
    for name, (width, height) in INPUTS.items():
        y, x, color = np.indices((height, width, 3))
        levels = (128 + 110 * np.sin(x * (1 + color) / 11 + y * (3 - color) / 9)).astype(np.uint8)
        Image.fromarray(levels).save(folder / f"{name}.png")
        Image.fromarray(255 - levels).save(folder / f"{name}-negative.png")


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    shutil.rmtree(ROOT, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        pipelines = make_pipelines(Path(scratch))
    link_copies()
    write_inputs(ROOT / "cases")
    for case in CASES:
        picture = paint(pipelines[case.model], case)
        picture.save(ROOT / "cases" / f"{case.name}.png")
        check_sensitive(pipelines[case.model], case, picture)
    for file in ROOT.glob("cases/*-negative.png"):
        file.unlink()
    write_json(ROOT / "cases.json", [asdict(case) for case in CASES])


if __name__ == "__main__":
    main()
