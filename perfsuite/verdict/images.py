"""Whether two batches of images agree. They are floats in [0, 1], with channels last."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

# The lowest PSNR in dB, and SSIM, for each precision.
FLOORS = {"tfloat32": (30.0, 0.95), "float16": (30.0, 0.95), "bfloat16": (20.0, 0.8)}
FULL_PRECISION_FLOORS = (60.0, 0.999)

_BEST_PSNR = 150.0  # stands for identical images, as JSON has no infinity
_ONE_LEVEL = 1 / 255
_WINDOW = 7


@dataclass(frozen=True)
class Likeness:
    psnr: float  # of the worst image
    ssim: float
    problem: str | None


def compare_images(
    expected: "NDArray[Any]", actual: "NDArray[Any]", *, psnr: float, ssim: float
) -> Likeness:
    """Compare finite batches image by image, so that one bad image fails its batch."""
    import numpy as np
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity

    scores, problems = [], []
    for row, (want, got) in enumerate(zip(expected, actual, strict=True)):
        with np.errstate(divide="ignore"):
            ratio = min(_BEST_PSNR, float(peak_signal_noise_ratio(want, got, data_range=1)))
        similarity = structural_similarity(
            want, got, data_range=1, channel_axis=-1, win_size=_WINDOW
        )
        scores.append((ratio, max(0.0, float(similarity))))
        if any(np.ptp(image, axis=(0, 1)).max() < _ONE_LEVEL for image in (want, got)):
            problems.append(f"image {row} is blank, which proves nothing")
        elif ratio < psnr or similarity < ssim:
            problems.append(
                f"image {row} has PSNR {ratio:.1f} dB and SSIM {similarity:.4f}, "
                f"and needs {psnr:g} dB and {ssim:g}"
            )
    worst_psnr, worst_ssim = map(min, zip(*scores, strict=True))
    return Likeness(worst_psnr, worst_ssim, next(iter(problems), None))
