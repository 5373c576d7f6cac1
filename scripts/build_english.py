"""Build the speller's English model from the word trigrams that CMU PocketSphinx ships.

    pip install pocketsphinx==5.1.1 && python scripts/build_english.py

Its 3.8 million n-grams take 27 MB. This keeps those that lower the cross-entropy most
(Stolcke 1998). They are found by asking for probabilities, as its ARPA export crashes.
"""

import math
import re
from pathlib import Path

import numpy as np
import pocketsphinx

from inion.speller.language import ngrams
from inion.speller.language.language_model import ENGLISH_PATH

N_WORDS = 24_000
N_KEPT = 190_000, 110_000  # bigrams, trigrams
N_CONTEXTS = N_WORDS, 15_000
CANDIDATES = 1e7  # times a context's probability is how many words are tried after it
UNKNOWN = 0.02

MODEL = pocketsphinx.NGramModel.readfile(pocketsphinx.get_model_path("en-us/en-us.lm.bin"))


def compute_probabilities(words: list[str], context: list[str]) -> np.ndarray:
    past = ["<s>" if word == "</s>" else word for word in reversed(context)]
    return np.exp(math.log(1.0001) * np.array([MODEL.prob([word, *past]) for word in words]))


def read_vocabulary() -> list[str]:
    """The commonest first."""
    lines = Path(pocketsphinx.get_model_path("en-us/cmudict-en-us.dict")).read_text()
    words = ["</s>", *re.findall(r"^([a-z][a-z']*) ", lines, re.MULTILINE)]
    return [
        words[i] for i in np.argsort(-compute_probabilities(words, []), kind="stable")[:N_WORDS]
    ]


def extend_ngrams(
    words: list[str], contexts: np.ndarray, weights: np.ndarray, n_kept: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best n-grams that start with `contexts`, their shares and their joint probabilities."""
    found, shorter = [], {}
    for context, weight in zip(contexts, weights, strict=True):
        past = [words[i] for i in context]
        tried = words[: int(np.clip(CANDIDATES * weight, 300, N_WORDS))]
        lower = shorter.get(tuple(past[1:]), ())
        if len(lower) < len(tried):
            lower = shorter[tuple(past[1:])] = compute_probabilities(tried, past[1:])
        full, lower = compute_probabilities(tried, past), lower[: len(tried)]
        rare = words[-9:]  # most never follow this context, and so show its back-off weight
        backoff = min(
            np.median(compute_probabilities(rare, past) / compute_probabilities(rare, past[1:])), 1
        )
        (best,) = np.nonzero(full > 1.2 * backoff * lower)
        full, lower = full[best], backoff * lower[best]
        gain = weight * (full * np.log(full / lower) - full + lower)
        starts = np.tile(context, (len(best), 1))
        found.append(np.column_stack([starts, best, full - lower, weight * full, gain]))
    table = np.concatenate(found)
    table = table[np.argsort(-table[:, -1], kind="stable")[:n_kept]]
    return table[:, :-3].astype(int), table[:, -3], table[:, -2]


def main() -> None:
    words = read_vocabulary()
    joint = compute_probabilities(words, [])
    rows, shares = [np.arange(N_WORDS)[:, None]], [joint / joint.sum()]
    for n_contexts, n_kept in zip(N_CONTEXTS, N_KEPT, strict=True):
        inside = (rows[-1][:, 1:] != words.index("</s>")).all(axis=1)
        common = np.argsort(-joint * inside, kind="stable")[:n_contexts]
        grams, share, joint = extend_ngrams(words, rows[-1][common], joint[common], n_kept)
        rows.append(grams)
        shares.append(share)
    words[words.index("</s>")] = ngrams.SENTENCE_END
    rows = [np.argsort(np.argsort(words))[grams] for grams in rows]
    orders = [np.lexsort(grams.T[::-1]) for grams in rows]
    rows, shares = ([a[o] for a, o in zip(each, orders, strict=True)] for each in (rows, shares))
    ngrams.write_ngrams(ngrams.Ngrams(sorted(words), rows, shares, UNKNOWN), ENGLISH_PATH)
    print(f"{ENGLISH_PATH}: {ENGLISH_PATH.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
