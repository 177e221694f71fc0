import resource

from auditor.sources.python.deep_calls import in_one_chunk

CALLS = 2_000


def descend(depth):
    for _ in range(CALLS):
        (lambda: None)()
    return descend(depth - 1) + 1 if depth else 0


def test_a_loop_maps_no_memory_at_any_depth():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    assert in_one_chunk(lambda: descend(600)) == 600
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < CALLS / 4
