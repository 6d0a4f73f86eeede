"""Write testdata/images/photos: small files as people have them, and what Pillow sees in each."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

FOLDER = Path(__file__).parent.parent / "images" / "photos"
ORIENTATION = 0x112


def turned(orientation: int, order: str = ">") -> dict[str, Any]:
    exif = Image.Exif()
    exif.endian = order
    exif[0x10F], exif[ORIENTATION] = "a maker", orientation
    return {"exif": exif.tobytes()}


def seen(path: Path) -> Image.Image:
    picture = ImageOps.exif_transpose(Image.open(path))
    if picture.mode == "I;16":  # which convert would clip
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    white = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")


def main() -> None:
    y, x = np.mgrid[:13, :19]
    planes = np.dstack([20 + 6 * x + 6 * y, 240 - 9 * x, 60 + 10 * y, 14 * x])
    clear = Image.fromarray(planes.astype(np.uint8))
    plain = clear.convert("RGB")
    fine = {"quality": 95, "subsampling": 0}
    cases: dict[str, tuple[Image.Image, dict[str, Any]]] = {
        **{f"turned-{n}.jpg": (plain, fine | turned(n, "<>"[n % 2])) for n in range(1, 9)},
        "turned.png": (plain, turned(6)),
        "turned.webp": (plain, {"lossless": True} | turned(8)),
        "progressive.jpg": (plain, {"quality": 95, "progressive": True}),
        "cmyk.jpg": (plain.convert("CMYK"), fine),
        "grey.jpg": (plain.convert("L"), fine),
        "alpha.png": (clear, {}),
        "grey-alpha.png": (clear.convert("LA"), {}),
        "palette.png": (plain.quantize(16), {"transparency": 3}),
        "deep.png": (Image.fromarray((3000 * x + 700 * y).astype(np.uint16)), {}),
        "lossy.webp": (plain, {"quality": 95}),
        "lossy-alpha.webp": (clear, {"quality": 95}),
        "alpha.webp": (clear, {"lossless": True}),
    }
    for folder in ["seen", "refused"]:
        (FOLDER / folder).mkdir(parents=True, exist_ok=True)
    for name, (picture, options) in cases.items():
        picture.save(FOLDER / name, **options)
        rgb = seen(FOLDER / name)
        Image.frombytes("RGB", rgb.size, rgb.tobytes()).save(FOLDER / "seen" / f"{name}.png")
    for name in ["gif", "tiff", "bmp", "avif"]:
        plain.resize((2, 2)).save(FOLDER / "refused" / f"a.{name}")
    plain.save(FOLDER / "refused" / "a.webp", save_all=True, append_images=[plain.rotate(180)])


if __name__ == "__main__":
    main()
