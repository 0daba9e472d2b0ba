"""One reader a format. Each has `open_source(path, options)`, and is imported when needed."""

import errno
import os
import re
from dataclasses import replace
from importlib import import_module
from itertools import islice
from pathlib import Path

from nearkin.tables.lines import COMPRESSED, TextFile, undecodable
from nearkin.tables.source import Options, Source

PARQUET_ENDINGS = (".parquet", ".pq")
_READERS = {
    **dict.fromkeys(PARQUET_ENDINGS, "parquet"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "excel"),
    **dict.fromkeys([".npy", ".npz"], "numpy_files"),
    ".mat": "matlab",
    ".h5ad": "h5ad",
}
TABLE_ENDINGS = (*_READERS, *COMPRESSED, ".csv", ".tsv", ".arff", ".dat", ".data", ".svm")
_HAVE_PARTS = {"excel", "numpy_files", "matlab", "h5ad"}
_NOT_READ = {".zip", ".7z", ".tar", ".zst", ".json", ".jsonl", ".pkl", ".pickle", ".pt", ".rds"}
_NOT_READ |= {".rda", ".rdata", ".h5", ".hdf5", ".fits", ".sav", ".feather", ".arrow"}
_LIBSVM_ROW = re.compile(r"[^\s:,]+(,\d+)*(\s+qid:\d+)?\s+\d+:[-+.\deE]+(\s+\d+:|\s*(#|$))")


def split_part(location: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """`FILE:NAME` as the file and the name. A file whose own name has a colon comes first."""
    text = os.fspath(location)
    file, _, part = text.rpartition(":")
    if file and not Path(text).exists() and Path(file).exists():
        return Path(file), part
    return Path(text), None


def open_source(location: str | os.PathLike[str], options: Options) -> Source:
    path, part = split_part(location)
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    reader = _reader_of(path, options)
    if part is not None and reader not in _HAVE_PARTS:
        raise ValueError(f"{path} holds one table, so ':{part}' picks nothing. Leave it off.")
    return import_module(f"{__name__}.{reader}").open_source(path, replace(options, part=part))


def _reader_of(path: Path, options: Options) -> str:
    suffix = path.suffix.lower()
    if path.is_dir() and next(path.rglob("*.parquet"), None):
        return "parquet"
    if not path.is_file():
        raise ValueError(f"{path} is a folder or a pipe. Give a file that holds the table.")
    if suffix == ".kin":
        raise ValueError(f"{path} is a model, not a table. Use it as: nearkin predict MODEL TABLE")
    if suffix in _NOT_READ:
        raise ValueError(
            f"{path} is not in a format that nearkin reads. Unpack it, or save the table as CSV, "
            "Parquet, Excel, ARFF, LIBSVM, NumPy, MATLAB or AnnData."
        )
    return _READERS.get(suffix) or _text_reader_of(TextFile(path, options.encoding))


def _text_reader_of(file: TextFile) -> str:
    """Text formats share their endings, or have none, so the first lines decide."""
    lines = (line.lstrip("\ufeff").strip() for line in file.lines())
    first = list(islice((line for line in lines if line and line[0] not in "%#"), 20))
    if first and first[0].count("\0") > len(first[0]) / 4:
        raise undecodable(file)
    if first and first[0].lower().startswith(("@relation", "@attribute")):
        return "arff"
    sparse = [bool(_LIBSVM_ROW.match(line)) for line in first if len(line.split(None, 1)) > 1]
    return "libsvm" if sparse and sparse[0] and 2 * sum(sparse) >= len(sparse) else "delimited"
