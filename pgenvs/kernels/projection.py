"""Linear features of images that are mostly one colour."""

import numpy as np

from ..checks import Array
from .jit import kernel
from .threads import split

# Past this share of differing pixels, a plain matrix product is faster.
_MOST_FOREGROUND = 0.12
_WORD = 8


@kernel
def _project(
    first: int, last: int, pixels: Array, words: Array, background: Array, plain: Array, basis: Array, out: Array
) -> int:
    """Add what each byte that differs from the background adds. Eight bytes are compared at once."""
    channels = np.uint32(out.shape[1])
    for image in range(first, last):
        for word in range(len(plain)):
            if words[image, word] != plain[word]:
                for byte in range(_WORD * word, _WORD * word + _WORD):
                    change = 1.0 * pixels[image, byte] - background[byte]
                    if change != 0:
                        weights, total = basis[np.uint32(byte) // channels], out[image, np.uint32(byte) % channels]
                        for k in range(len(weights)):
                            total[k] += change * weights[k]
    return 0


def project(images: Array, basis: Array) -> Array:
    """Return (count, channels, features) of images (count, height, width, channels) and a basis (pixels, features)."""
    count, channels = len(images), images.shape[-1]
    pixels = np.ascontiguousarray(images).reshape(count, -1)
    plain = np.tile(pixels[0, :channels], len(basis))
    if images.dtype != np.uint8 or len(plain) % _WORD or np.mean(pixels[-1] != plain) > _MOST_FOREGROUND:
        planes = np.moveaxis(images, -1, 1).astype(np.float32, order="C").reshape(-1, len(basis))
        return np.asarray(planes @ basis.astype(np.float32), float).reshape(count, channels, -1)
    out = np.tile(np.outer(plain[:channels], np.ones(len(basis)) @ basis), (count, 1, 1))
    split(
        _project,
        count,
        count * len(plain) / 6,
        pixels,
        pixels.view(np.uint64),
        plain,
        plain.view(np.uint64),
        basis,
        out,
    )
    return out
