"""Write the tiny random autoencoders in testdata/images/vae.

Beside each, NAME-expected holds a `picture` [row, column, 3] of levels up to 255, the
`latents` [row, column, channel] that diffusers makes of it, and what it has `decoded` from those.
"""

from pathlib import Path
from typing import Any

import diffusers
import safetensors.torch
import torch

FOLDER = Path(__file__).resolve().parents[1] / "images" / "vae"
HEIGHT, WIDTH = 16, 24


def flux() -> Any:
    return diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        block_out_channels=(8, 36, 12),
        layers_per_block=1,
        latent_channels=4,
        norm_num_groups=4,
        scaling_factor=0.4,
        shift_factor=0.2,
        use_quant_conv=False,
        use_post_quant_conv=False,
    )


def qwen() -> Any:
    return diffusers.AutoencoderKLQwenImage(
        base_dim=4,
        z_dim=3,
        dim_mult=[1, 2, 4],
        num_res_blocks=2,
        temperal_downsample=[False, True],
        latents_mean=[-0.7, 0.1, 0.9],
        latents_std=[2.8, 1.4, 0.6],
    )


@torch.no_grad()
def write(name: str, vae: Any) -> None:
    for key, tensor in vae.named_parameters():
        if "norm" in key:
            tensor += 0.3 * torch.randn_like(tensor)
        elif "attentions" in key:
            tensor *= 3  # so that scores differ
    vae.bfloat16().save_pretrained(FOLDER / name)
    vae.float().eval()
    picture = torch.randint(256, (HEIGHT, WIDTH, 3)).float()
    x = (picture / 127.5 - 1).permute(2, 0, 1)[None]
    if name == "qwen":
        x = x[:, :, None]
        mean, std = torch.tensor(vae.config.latents_mean), torch.tensor(vae.config.latents_std)
    else:
        mean, std = vae.config.shift_factor, 1 / vae.config.scaling_factor
    z = vae.encode(x).latent_dist.mode()
    expected = {
        "picture": picture,
        "latents": (z.squeeze().permute(1, 2, 0) - mean) / std,
        "decoded": vae.decode(z).sample.squeeze().permute(1, 2, 0).clamp(-1, 1),
    }
    tensors = {key: tensor.contiguous() for key, tensor in expected.items()}
    results = FOLDER / f"{name}-expected"
    results.mkdir(exist_ok=True)
    safetensors.torch.save_file(tensors, results / "model.safetensors")


if __name__ == "__main__":
    torch.manual_seed(1)
    write("flux", flux())
    write("qwen", qwen())
