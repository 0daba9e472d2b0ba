"""Finding the columns of a training file in a later one."""

from collections.abc import Callable

from nearkin.printable import counted
from nearkin.tables.choice import Request, best_id, find_identifiers, named_label, names_of
from nearkin.tables.layout import Layout
from nearkin.tables.names import listing
from nearkin.tables.source import Kind, Source


def match_layout(source: Source, trained: Layout, request: Request) -> Layout:
    """`trained` in the names of this file. Only features are required to be there."""
    find = names_of(source)
    locate = find.by_name if trained.headed and source.headed else _by_position(source, trained)
    found = {name: locate(name) for name in trained.features}
    if missing := [name for name, here in found.items() if here is None]:
        raise ValueError(
            f"{source.name} lacks {counted(len(missing), 'column')} that the model was trained "
            f"on: {listing(missing, 20)}. Add what is missing, or train with --ignore."
        )
    features = {name: here for name, here in found.items() if here is not None}
    used = set(features.values())
    if len(used) < len(features):
        alike = [name for name, here in features.items() if name != here]
        raise ValueError(f"{source.name} lacks {listing(alike)}, as spelled in the training file.")
    others = [name for name in source.kinds if name not in used]

    label = source.label if source.label_is_fixed else locate(trained.label or "")
    if label is None and len(named := named_label(source, others)) == 1:
        label = named[0]
    ids = [find.one(name, "--id") for name in request.ids]
    ids = ids or [here for name in trained.ids if (here := locate(name))]
    ids = ids or best_id(source, find_identifiers(source, [n for n in others if n != label]))
    known = {label, *ids, *source.annotations, *map(locate, trained.columns)}
    if new := [name for name in others if source.kinds[name] is Kind.NUMBER and name not in known]:
        source.notes.append(f"Left out what the training file did not have: {listing(new)}.")
    return Layout(
        numbers=[features[name] for name in trained.numbers],
        nominal={features[name]: values for name, values in trained.nominal.items()},
        label=None if request.unlabelled else label,
        ids=ids,
        groups=[
            here for name in trained.groups if not request.unlabelled and (here := locate(name))
        ],
        columns=source.columns,
        headed=source.headed,
        sparse=trained.sparse,
    )


def _by_position(source: Source, trained: Layout) -> Callable[[str], str | None]:
    """Without names to go by, the number of columns tells which of them the file has."""
    features = set(trained.features)
    readings = [
        trained.columns,
        [name for name in trained.columns if name != trained.label],
        [name for name in trained.columns if name in features],
    ]
    columns = source.columns
    unpadded = columns[:-1] if source.kinds[columns[-1]] is Kind.EMPTY else columns
    for here in (columns, unpadded):
        for reading in readings:
            if len(reading) == len(here):
                if source.headed != trained.headed:
                    source.notes.append("Matched columns by position, as one file has no header.")
                places = dict(zip(reading, here, strict=True))
                return (places | {name: name for name in source.annotations}).get
    widths = " or ".join(map(str, dict.fromkeys(map(len, readings))))
    raise ValueError(
        f"{source.name} has {counted(len(columns), 'column')}, where {widths} are expected. "
        "With no header to match them by, give it the columns of the training file, in order."
    )
