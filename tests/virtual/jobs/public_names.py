"""Every public name of `torch.cuda` and `torch.accelerator`, by what the simulation does with it.

When torch gains one, decide which it is. If it works, give it arguments here; if it cannot, add it to `refusals.py`.
"""

import sys
from types import ModuleType

import torch

# Called with no arguments.
WORKS = """
    cudart current_device current_stream default_stream device_count device_memory_used empty_cache Event Stream
    get_allocator_backend get_arch_list get_device_capability get_device_name get_device_properties get_gencode_flags
    get_per_process_memory_fraction get_rng_state get_rng_state_all get_sync_debug_mode host_memory_stats
    host_memory_stats_as_nested_dict init initial_seed ipc_collect is_available is_bf16_supported
    is_current_stream_capturing is_initialized is_tf32_supported list_gpu_processes max_memory_allocated
    max_memory_cached max_memory_reserved mem_get_info memory_allocated memory_cached memory_reserved memory_snapshot
    memory_stats memory_stats_as_nested_dict memory_summary reset_accumulated_host_memory_stats
    reset_accumulated_memory_stats reset_max_memory_allocated reset_max_memory_cached reset_peak_host_memory_stats
    reset_peak_memory_stats seed seed_all synchronize caching_allocator_enable caching_allocator_disabled
    clock_rate memory_usage power_draw temperature utilization
    CUDAGraph graph_pool_handle
    BFloat16Tensor BoolTensor ByteTensor CharTensor DoubleTensor FloatTensor HalfTensor IntTensor LongTensor ShortTensor
    BFloat16Storage BoolStorage ByteStorage CharStorage ComplexDoubleStorage ComplexFloatStorage DoubleStorage
    FloatStorage HalfStorage IntStorage LongStorage ShortStorage
    current_accelerator current_device_idx current_device_index empty_host_cache get_memory_info
"""
ARGUMENTS = {
    "can_device_access_peer": lambda: (0, 1),
    "graph": lambda: (torch.cuda.CUDAGraph(),),
    "make_graphed_callables": lambda: (torch.relu, (torch.ones(1, device=0),)),
    "device_of": lambda: (torch.ones(1, device=0),),
    "set_per_process_memory_fraction": lambda: (1.0,),
    "set_rng_state": lambda: (torch.cuda.get_rng_state(),),
    "set_rng_state_all": lambda: (torch.cuda.get_rng_state_all(),),
    **dict.fromkeys(("stream", "set_stream", "StreamContext"), lambda: (torch.cuda.current_stream(),)),
    **dict.fromkeys(("device", "device_index", "set_device", "set_device_idx", "set_device_index"), lambda: (0,)),
    **dict.fromkeys(("manual_seed", "manual_seed_all", "set_sync_debug_mode", "check_error"), lambda: (0,)),
}
# Constants, error classes, and submodules. What needs a real GPU in a submodule fails as any native extension does.
PASSIVE = """
    AcceleratorError CudaError DeferredCudaCallError OutOfMemoryError cudaStatus default_generators has_half has_magma
    DEVICE_REQUIREMENT DEVICE_REQUIREMENT_POST_JETSON_SBSA_UNIFICATION PYTORCH_RELEASES_CODE_CC Device classproperty
    amp comm gds graph_annotations graphs green_contexts jiterator memory nccl nvtx profiler random
    sparse streams tunable
"""


def is_torchs(module, value):
    """The modules also hold what they import for their own use."""
    if isinstance(value, ModuleType):
        return value.__name__.startswith(module.__name__)
    home = getattr(value, "__module__", None) or "torch"
    return not isinstance(value, bool) and not home.startswith(("typing", "functools", "collections", "warnings"))


def problems():
    refused = sys.modules["_training_auditor_probe.virtual.refusals"].REFUSED
    found = []
    for module in (torch.cuda, torch.accelerator):
        for name, value in list(vars(module).items()):
            if name.startswith("_") or name in PASSIVE.split() or not is_torchs(module, value):
                continue
            full_name = f"{module.__name__}.{name}"
            is_refused = full_name.removeprefix("torch.") in refused
            if not is_refused and name not in (*WORKS.split(), *ARGUMENTS):
                found.append(f"{full_name} is not classified")
                continue
            try:
                result = value(*ARGUMENTS.get(name, tuple)())
                if hasattr(result, "__enter__"):
                    with result:
                        pass
                found += [f"{full_name} was not refused"] * is_refused
            except Exception as error:
                if not is_refused or f"`{full_name}` cannot be simulated" not in str(error):
                    found.append(f"{full_name} raised {error!r}")
    return found
