"""Training rows and queries for the speed benchmark: seeded synthetic shapes and real data."""

import gzip
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
MLBENCH = Path("/usr/lib/R/site-library/mlbench/data")  # Debian's r-cran-mlbench


class Sample(NamedTuple):
    X: Any
    y: np.ndarray
    Q: Any  # None leaves each training row out

    @property
    def query_count(self) -> int:
        return int((self.X if self.Q is None else self.Q).shape[0])


Draw = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]


def synthetic(
    draw: Draw,
    width: int,
    rows: int = 100_000,
    queries: int = 10_000,
    classes: int = 10,
    dtype: type = np.float32,
) -> Sample:
    """Rows and queries from one distribution, with labels that ignore them."""
    rng = np.random.default_rng(0)
    values = draw(rng, (rows + queries, width)).astype(dtype)
    return Sample(values[:rows], rng.integers(classes, size=rows), values[rows:])


def gaussian(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    return rng.normal(size=shape)


def log_normal(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    return rng.lognormal(sigma=1.5, size=shape)


def outliers(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    values = rng.normal(size=shape)
    values[rng.choice(shape[0], 20, replace=False)] *= 1e6
    return values


def offset(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    return rng.normal(size=shape) + 1e4


def column_scales(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    return rng.normal(size=shape) * rng.permutation(np.logspace(-3, 6, shape[1]))


def large_column(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    values = rng.normal(size=shape)
    values[:, 3] *= 1000
    return values


def large_two_valued_column(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    values = rng.normal(size=shape)
    values[:, 3] = 1000 * rng.integers(2, size=shape[0])
    return values


def integers(levels: int) -> Draw:
    return lambda rng, shape: rng.integers(levels, size=shape)


def half_repeated(distinct: int) -> Draw:
    """Half of the rows, and of the queries, are copies of the first `distinct` rows."""

    def draw(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        values = rng.normal(size=shape)
        copies = rng.random(shape[0]) < 0.5
        values[copies] = values[rng.integers(distinct, size=copies.sum())]
        return values

    return draw


def sorted_clusters(width: int, classes: int) -> Sample:
    """One tight cluster a class, far from the others, with the rows sorted by class."""
    rng = np.random.default_rng(0)
    X, y, Q = synthetic(gaussian, width, classes=classes)
    centres = 1000 * rng.normal(size=(classes, width)).astype(np.float32)
    y = np.sort(y)
    return Sample(X + centres[y], y, Q + centres[rng.integers(classes, size=len(Q))])


def two_classes() -> Sample:
    """Two Gaussian classes that overlap."""
    X, y, Q = synthetic(gaussian, 32, rows=200_000, classes=2)
    X[y == 1] += 0.25
    Q[::2] += 0.25
    return Sample(X, y, Q)


def left_out(width: int) -> Sample:
    return synthetic(gaussian, width)._replace(Q=None)


@cache
def tf_idf() -> Sample:
    """Documents of 80 words from a vocabulary of 50,000, drawn by Zipf's law within 20 topics."""
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfTransformer

    rng = np.random.default_rng(0)
    rows, queries, length, vocabulary = 50_000, 5_000, 80, 50_000
    topics = rng.integers(20, size=rows + queries)
    frequency = 1 / np.arange(1, vocabulary + 1)
    words = rng.choice(vocabulary, (len(topics), length), p=frequency / frequency.sum())
    words[:, ::4] = (words[:, ::4] + 2000 * (topics[:, None] + 1)) % vocabulary
    documents = np.repeat(np.arange(len(topics)), length)
    counts = sparse.csr_matrix((np.ones(words.size, np.float32), (documents, words.ravel())))
    weighted = TfidfTransformer().fit_transform(counts)
    return Sample(weighted[:rows], topics[:rows], weighted[rows:])


@cache
def fashion_mnist(dtype: type = np.float32) -> Sample:
    def read(name: str, header_bytes: int) -> np.ndarray:
        content = gzip.decompress((FASHION_MNIST / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    X, Q = (read(f"{part}-images-idx3", 16).reshape(-1, 784) for part in ("train", "t10k"))
    return Sample(X.astype(dtype), read("train-labels-idx1", 8).astype(int), Q.astype(dtype))


def token_table(model: str, tensor: str) -> Sample:
    """A language model's learned vectors: 5,000 tokens are queries, the rest training rows."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(model, "model.safetensors"), "numpy") as weights:
        vectors = weights.get_tensor(tensor)
    rng = np.random.default_rng(0)
    Q, X = np.split(rng.permutation(vectors), [5_000])
    return Sample(X, rng.integers(10, size=len(X)), Q)


def _split_table(table: Any, label: str, train: slice, test: slice) -> Sample:
    values = table.drop(columns=label).select_dtypes("number").to_numpy(np.float32)
    codes = np.unique(table[label], return_inverse=True)[1]
    return Sample(values[train].copy(), codes[train], values[test].copy())


def mlbench(name: str, label: str, training_rows: int) -> Sample:
    """A UCI table, in its usual split."""
    import rdata

    table = rdata.read_rda(MLBENCH / f"{name}.rda", default_encoding="ascii")[name]
    return _split_table(table, label, slice(training_rows), slice(training_rows, None))


def shared_table(name: str, label: str) -> Sample:
    """Even rows train, and odd rows are the queries."""
    import pandas as pd

    table = pd.read_csv(SHARED_DATA / f"{name}.csv")
    return _split_table(table, label, slice(0, None, 2), slice(1, None, 2))


def sliding_windows() -> Sample:
    """Windows of 64 readings from one drifting signal, in time order; the queries come last."""
    rng = np.random.default_rng(0)
    signal = np.convolve(rng.normal(size=110_262), 0.97 ** np.arange(200), "valid")
    windows = np.lib.stride_tricks.sliding_window_view(signal, 64).astype(np.float32)
    return Sample(windows[:100_000], rng.integers(10, size=100_000), windows[100_000:])


def census_like(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Four measurements beside one-hot columns for lopsided categories of eight values."""
    codes = rng.geometric(0.5, size=(shape[0], (shape[1] - 4) // 8)).clip(max=8) - 1
    return np.hstack([rng.normal(size=(shape[0], 4)), np.eye(8)[codes].reshape(shape[0], -1)])


def few_axes(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Twenty hidden factors, and a little noise in every column."""
    return rng.normal(size=(shape[0], 20)) @ rng.normal(size=(20, shape[1])) + rng.normal(
        size=shape
    )


def curved_sheet(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Five real dimensions, bent through all the columns."""
    return np.tanh(rng.normal(size=(shape[0], 5)) @ rng.normal(size=(5, shape[1])))


def uneven_clusters(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """A few huge clusters and a long tail of small ones, all far apart."""
    centres = 1000 * rng.normal(size=(2000, shape[1]))
    return rng.normal(size=shape) + centres[rng.zipf(1.5, shape[0]) % len(centres)]


def tight_core(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Half of the rows are a thousand times nearer to the centre than the others."""
    return rng.normal(size=shape) * rng.choice([1e-3, 1], (shape[0], 1))


def stand_ins(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Three cells in a hundred are missing, and written as −9999."""
    return np.where(rng.random(shape) < 0.03, -9999, rng.normal(size=shape))


def drifted_queries() -> Sample:
    """Queries from another instrument: all far to one side of the rows."""
    sample = synthetic(gaussian, 48)
    return sample._replace(Q=3 * sample.Q + 20)
