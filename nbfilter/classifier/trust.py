"""When one user's word is enough to teach the whole site, and when reports are about the same."""

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from nbfilter.classifier import weighted
from nbfilter.classifier.features import Counts, Features, word_mask
from nbfilter.classifier.lessons import Label
from nbfilter.classifier.verdict import MIN_LESSONS

CLEARLY_HAM = -2.0
CLEARLY_SPAM = 5.0
"""Further out than CLEARLY_HAM: a false positive costs more than a miss, and starts at 2.2."""

_BANDS, _BAND_WIDTH = 8, 6
_MIN_WORDS = 10
_SHUFFLES = np.array(
    [xxh3_64_intdigest(bytes([n])) | 1 for n in range(_BANDS * _BAND_WIDTH)], np.uint64
)


def is_doubtful(label: Label, features: Features, site: Counts) -> bool:
    """Whether the site is sure that the report is wrong."""
    if min(site.ham, site.spam) < MIN_LESSONS:
        return False
    total = weighted.score(features.sizes, site).total
    return total < CLEARLY_HAM if label == "spam" else total > CLEARLY_SPAM


def likeness_bands(features: Features) -> list[str]:
    """MinHash bands of the words.

    Two messages share a band 9 times in 10 if they share 80% of their words, and less than
    once in 100 if they share 30%.
    """
    words = features.keys[word_mask(features.sizes)]
    keys = words if len(words) >= _MIN_WORDS else features.keys
    least = np.outer(_SHUFFLES, keys).min(axis=1, initial=2**64 - 1).astype("<u8")
    return [xxh3_64_hexdigest(band.tobytes()) for band in least.reshape(_BANDS, _BAND_WIDTH)]
