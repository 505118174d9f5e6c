"""Convert the header and arrays of an earlier file version to those of the current one."""

import numpy as np

from stride_anova.solvers.trees.decomposition import TreeDecomposition
from stride_anova.storage.archive import Arrays, Header, add_prefix, select_prefix
from stride_anova.storage.tree_migrations import build_version_2_lookup
from stride_anova.table import Schema

_METHOD_BY_DECOMPOSITION = {"Expansion": "kernel", "Posterior": "", "TreeDecomposition": "trees"}


def migrate_state(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    if header["version"] < 2:
        header, arrays = _migrate_version_1(header, arrays)
    if header["version"] < 3:
        header, arrays = _migrate_version_2(header, arrays)
    return header, arrays


def _migrate_version_1(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Version 1 stored only each group's category. An infinity marks its members as unknown."""
    schema = Schema.from_dict(header["schema"])
    member_count = len(schema.encoded_features) - len(schema.names)
    arrays = arrays | {
        name: np.pad(arrays[name], [(0, member_count), (0, 0)], constant_values=np.inf)
        for name in arrays.keys() & {"background", "rows"}
    }
    return header | {"fidelity": np.atleast_1d(header.get("fidelity", [])).tolist()}, arrays


def _migrate_version_2(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    header = header | {"method": _METHOD_BY_DECOMPOSITION[header["decomposition"]]}
    if header["method"] != "trees":
        return header, arrays
    decomposition = TreeDecomposition.from_arrays(select_prefix(arrays, "decomposition0/"))
    lookup = build_version_2_lookup(decomposition, Schema.from_dict(header["schema"]))
    input_header, input_arrays = lookup.to_state()
    header |= {"inputs": input_header, "splits_raw_values": True}
    return header, arrays | add_prefix(input_arrays, "inputs/")
