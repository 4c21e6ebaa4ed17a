"""The pictures of a failed check."""

import io
from typing import Any

_MOST_IMAGES = 8


def failure_pictures(reference: Any, result: Any) -> dict[str, bytes]:
    """Draw PNG files, with a batch's images in a row. Values that are not finite are magenta."""
    import numpy as np

    pictures = {"reference.png": _png(reference), "result.png": _png(result)}
    if reference.shape == result.shape:
        with np.errstate(invalid="ignore"):
            difference = np.abs(reference - result)
        largest = difference[np.isfinite(difference)].max(initial=0)
        pictures["difference.png"] = _png(difference / (largest or 1))
    return pictures


def _png(batch: Any) -> bytes:
    import numpy as np
    from PIL import Image

    strip = np.concatenate(batch[:_MOST_IMAGES], axis=1)
    strip[~np.isfinite(strip).all(axis=-1)] = (1, 0, 1)
    buffer = io.BytesIO()
    Image.fromarray((strip.clip(0, 1) * 255).round().astype("uint8")).save(buffer, "PNG")
    return buffer.getvalue()
