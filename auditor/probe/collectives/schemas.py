"""What each of torch's communication operators does, by its schema's name."""

from __future__ import annotations

from typing import Any, NamedTuple

NAMESPACES = frozenset(("c10d", "_c10d_functional", "_c10d_functional_autograd", "_dtensor"))


class Meaning(NamedTuple):
    operation: str
    # The position of the tensors whose total size is the same on every rank.
    sized: int | None = None
    # They are one rank's share of that total.
    share: bool = False


# Sizes are of the whole gathered or scattered value, since the lists may be split unevenly.
_C10D_MEANINGS = {
    "allgather": Meaning("all_gather", 0),
    "allgather_base": Meaning("all_gather", 0),
    "allgather_coalesced": Meaning("all_gather", 0),
    "allgather_into_tensor_coalesced": Meaning("all_gather", 0),
    "allreduce": Meaning("all_reduce", 0),
    "allreduce_coalesced": Meaning("all_reduce", 0),
    "alltoall": Meaning("all_to_all"),
    "alltoall_base": Meaning("all_to_all"),
    "barrier": Meaning("barrier"),
    "broadcast": Meaning("broadcast", 0),
    "gather": Meaning("gather", 1),
    "gather_into_tensor": Meaning("gather", 1),
    "monitored_barrier": Meaning("monitored_barrier"),
    "recv": Meaning("recv"),
    "recv_any_source": Meaning("recv"),
    "reduce": Meaning("reduce", 0),
    "reduce_scatter": Meaning("reduce_scatter", 1),
    "reduce_scatter_base": Meaning("reduce_scatter", 1),
    "reduce_scatter_tensor_coalesced": Meaning("reduce_scatter", 1),
    "scatter": Meaning("scatter", 0),
    "send": Meaning("send"),
}
# These call the operators above, out of a dispatch mode's sight.
_FUNCTIONAL_MEANINGS = {
    "all_gather_into_tensor": Meaning("all_gather", 0, share=True),
    "all_gather_into_tensor_coalesced": Meaning("all_gather", 0, share=True),
    "all_gather_into_tensor_out": Meaning("all_gather", 0, share=True),
    "all_reduce": Meaning("all_reduce", 0),
    "all_reduce_coalesced": Meaning("all_reduce", 0),
    "all_to_all_single": Meaning("all_to_all"),
    "batch_p2p_ops": Meaning("send"),
    "broadcast": Meaning("broadcast", 0),
    "irecv": Meaning("recv"),
    "isend": Meaning("send"),
    "reduce_scatter_tensor": Meaning("reduce_scatter", 0),
    "reduce_scatter_tensor_coalesced": Meaning("reduce_scatter", 0),
    "reduce_scatter_tensor_out": Meaning("reduce_scatter", 0),
    "shard_dim_alltoall": Meaning("all_to_all"),
}


def meaning_of(operator: Any) -> Meaning | None:
    namespace = getattr(operator, "namespace", None)
    if namespace not in NAMESPACES or not hasattr(operator, "_schema"):
        return None
    name = operator._schema.name.partition("::")[2].strip("_")
    return (_C10D_MEANINGS if namespace == "c10d" else _FUNCTIONAL_MEANINGS).get(name)


def bytes_in(tensors: Any) -> int | None:
    """None if one is sparse: each rank may then have its own number of entries."""
    if isinstance(tensors, (list, tuple)):
        sizes = [size for size in map(bytes_in, tensors) if size is not None]
        return sum(sizes) if len(sizes) == len(tensors) else None
    return None if tensors.is_sparse else int(tensors.numel() * tensors.element_size())
