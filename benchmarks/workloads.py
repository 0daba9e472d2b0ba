"""The named workloads of the speed benchmark, each with its target."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from benchmarks import machine, samples
from benchmarks.samples import Sample, gaussian, integers, synthetic


@dataclass(frozen=True)
class Workload:
    """`fit` and then one call on all queries; or, for "singly", `predict` on a fitted model."""

    name: str
    load: Callable[[], Sample]
    target: float  # the rival's seconds divided by ours
    k: int = 10
    rule: str = "knn"
    metric: str = "euclidean"
    call: Literal["predict", "decide", "singly"] = "predict"
    rival: Literal["same rule", "plain k-NN", "our knn", "faiss"] = "same rule"
    rival_share: float = 1.0  # a slow rival answers this share of the queries, and is scaled up


def by_cpu(vnni: float, avx2: float) -> float:
    return {"AVX-512 VNNI": vnni, "AVX2": avx2}.get(machine.VECTORS, 1.0)


def drawn(draw: samples.Draw, width: int, **options: int | type) -> Callable[[], Sample]:
    return partial(synthetic, draw, width, **options)


FASHION = samples.fashion_mnist
HTRU2 = partial(samples.shared_table, "htru2", "pulsar")
MINILM = partial(
    samples.token_table,
    "sentence-transformers/all-MiniLM-L6-v2",
    "embeddings.word_embeddings.weight",
)
GPT2 = partial(samples.token_table, "distilbert/distilgpt2", "transformer.wte.weight")

WORKLOADS = [
    *(Workload(f"gaussian-{n}", drawn(gaussian, n), by_cpu(4, 2.5)) for n in (16, 32, 128)),
    Workload("fashion", FASHION, by_cpu(8, 6)),
    # Shapes that defeat a rounded filter
    Workload("heavy-tails", drawn(samples.log_normal, 48), by_cpu(3, 2)),
    Workload("outliers", drawn(samples.outliers, 48), by_cpu(3, 2)),
    Workload("offset", drawn(samples.offset, 48), by_cpu(3, 2)),
    Workload("column-scales", drawn(samples.column_scales, 48), 2),
    Workload("large-column", drawn(samples.large_column, 32), 2),
    Workload("large-column-two-valued", drawn(samples.large_two_valued_column, 32), 2),
    Workload("clusters-10", partial(samples.sorted_clusters, 32, 10), 2),
    Workload("clusters-100", partial(samples.sorted_clusters, 32, 100), 2),
    Workload("narrow-3", drawn(gaussian, 3, rows=1_000_000, queries=200_000), 2),
    Workload("narrow-8", drawn(gaussian, 8, rows=200_000, queries=50_000), 2),
    # Masses of ties
    Workload("ties-integers-6", drawn(integers(4), 6), 2),
    Workload("ties-integers-16", drawn(integers(5), 16), 2),
    Workload("ties-binary-32", drawn(integers(2), 32), 2),
    Workload("duplicates-many", drawn(samples.half_repeated(50_000), 32), 2),
    Workload("duplicates-few", drawn(samples.half_repeated(5), 32), 2),
    # Other metrics
    Workload("embeddings-384", MINILM, by_cpu(3, 2), metric="cosine"),
    Workload("embeddings-768", GPT2, by_cpu(3, 2), metric="cosine"),
    Workload("manhattan", drawn(gaussian, 32, queries=5_000), 2, metric="manhattan"),
    Workload(
        "chebyshev", drawn(gaussian, 32, queries=5_000), 2, metric="chebyshev", rival_share=0.1
    ),
    Workload(
        "hamming", drawn(integers(4), 32, queries=5_000), 2, metric="hamming", rival_share=0.1
    ),
    Workload("hamming-binary", drawn(integers(2), 64), 2, metric="hamming"),
    Workload("tf-idf", samples.tf_idf, 2, metric="cosine", rival_share=0.2),
    # Other settings
    *(Workload(f"k-{k}", drawn(gaussian, 32), 2, k=k) for k in (1, 100, 1000)),
    Workload("float64", drawn(gaussian, 64, dtype=np.float64), 2),
    Workload("uint8", drawn(integers(256), 64, dtype=np.uint8), 2),
    Workload("classes-1000", drawn(gaussian, 32, classes=1000), 2),
    Workload("leave-one-out", partial(samples.left_out, 64), 2, rival_share=0.1),
    # Other shapes of job
    Workload("windows", samples.sliding_windows, 2),
    Workload("one-hot", drawn(samples.census_like, 60), 2),
    Workload("curved-sheet", drawn(samples.curved_sheet, 96), 2),
    Workload("curved-sheet-20", drawn(samples.curved_sheet, 20, rows=1_000_000), 2),
    Workload("uneven-clusters", drawn(samples.uneven_clusters, 200, rows=50_000, queries=5_000), 2),
    Workload("tight-core", drawn(samples.tight_core, 200, rows=50_000, queries=5_000), 2),
    Workload("stand-ins", drawn(samples.stand_ins, 30), 2),
    Workload("stand-ins-manhattan", drawn(samples.stand_ins, 30), 2, metric="manhattan"),
    Workload("drifted-queries", samples.drifted_queries, 2),
    *(
        Workload(f"wide-{n}", drawn(gaussian, n, rows=20_000, queries=2_000), 2)
        for n in (1536, 4096)
    ),
    Workload("very-wide", drawn(samples.log_normal, 20_000, rows=2_000, queries=1_000), 2),
    Workload("few-rows", drawn(gaussian, 12, rows=500, queries=500_000), 2),
    Workload("few-queries", drawn(gaussian, 96, rows=1_000_000, queries=200), 2),
    # Small jobs
    Workload("table-shuttle", partial(samples.mlbench, "Shuttle", "Class", 43_500), 1),
    Workload("table-letter", partial(samples.mlbench, "LetterRecognition", "lettr", 16_000), 1),
    Workload("table-htru2", HTRU2, 1),
    Workload("table-hela", partial(samples.shared_table, "hela", "pattern"), 1),
    Workload(
        "one-query", drawn(gaussian, 64, rows=50_000, queries=500), 1, call="singly", rival="faiss"
    ),
    # Other rules
    Workload("pncn-predict", FASHION, 1, rule="pncn", rival="plain k-NN"),
    *(
        Workload(f"{rule}-{name}", load, 4, rule=rule, call="decide", rival_share=share)
        for rule in ("kncn", "pncn", "lmkncn", "lmkhncn")
        for name, load, share in (
            ("fashion", FASHION, 0.1),
            ("htru2", HTRU2, 1.0),
            ("two-classes", samples.two_classes, 0.1),
        )
    ),
    *(
        Workload(f"{rule}-{name}", load, 0.5, rule=rule, rival="our knn")
        for rule in ("pnn", "lmknn", "lmpnn", "mlmkhnn")
        for name, load in (("fashion", FASHION), ("gaussian", drawn(gaussian, 32)))
    ),
]
