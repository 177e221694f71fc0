"""Tells a failure that the simulation caused from one that the job would have had on real GPUs too."""

import re

from auditor.dryrun.journals import Journals
from auditor.dryrun.virtual.troubles import troubles_in
from auditor.model.probe_events import Failed
from auditor.probe.shared_names import refusal_of

# Packages whose work is done by native CUDA code.
_NATIVE_PACKAGES = (
    "apex bitsandbytes causal_conv1d cudf cupy deep_ep flash_attn flashinfer liger_kernel mamba_ssm numba/cuda "
    "nvidia/dali pycuda pynvml tensorrt transformer_engine triton vllm xformers"
)
_IN_NATIVE_PACKAGE = re.compile(
    rf'File "[^"]*-packages/({"|".join(_NATIVE_PACKAGES.split())})(?:/[^"]*)?\.py", line \d+, in (\S+)'
)
_NO_CPU_KERNEL = re.compile(
    r"Could not run '([^']+)' with arguments from the '\w*CPU\w*' backend|"
    r"[\"'](\w+)[\"'] not implemented for '(?:Half|BFloat16|ComplexHalf|Float8)"
)
_NEEDS_HARDWARE = re.compile(
    "|".join(
        (
            r"(must be|expected( \w+){0,3}|only supports?|to be)( on| a| an)* (CUDA|GPU)",
            r"is_cuda(\(\))? to be true",
            r"libcuda\.so|libcudart|libnvidia-ml|libc10_cuda|libtorch_cuda|nvcc|CUDA_HOME|nvidia-smi",
            "active drivers|CUDA driver|cudaError|cudaGetDeviceCount|NVML",
            r"with Gloo|ProcessGroupGloo|[Bb]ackend gloo|getFuture not implemented",
        )
    )
)
_TOO_FEW_GPUS = re.compile(
    r"invalid device ordinal|Invalid device id|device_count\(\) is \d|[Bb]ut (your|this) machine only has|"
    r"is out of range\. Please use a device index"
)
_FRAME = re.compile(r'File "([^"]+)", line \d+, in (\S+)\n(?: {4}(.*)\n)?')


def beyond_simulation(failure: Failed | None, clue: str, journals: Journals, *, lacks_cuda: bool) -> str | None:
    """Why the run is `unsupported`, as a sentence. None if the failure is the job's own."""
    trace = failure.traceback if failure else clue
    where = f" at {failure.at}" if failure and failure.at else ""
    troubles = troubles_in(journals)
    for refusal in troubles.refusals:
        if refusal_of(refusal.call) in trace:
            return f"{refusal.sentence}."
    if troubles.broken:
        return f"The simulation does not work with these versions of the job's libraries: {troubles.broken[0]}."
    if kernel := _NO_CPU_KERNEL.search(clue):
        return f"`{kernel[1] or kernel[2]}`{where} cannot be simulated: it has no kernel for the CPU."
    if native := _IN_NATIVE_PACKAGE.search(trace):
        call = native[1].replace("/", ".") + ("" if native[2].startswith("<") else f".{native[2]}")
        return f"`{call}`{where} cannot be simulated: it needs a real GPU."
    if lacks_cuda or _NEEDS_HARDWARE.search(clue):
        frames = _FRAME.findall(trace)
        call = f"`{frames[-1][2].strip()[:100] or frames[-1][1]}`" if frames else "A call"
        return f"{call}{where} cannot be simulated: it needs a real GPU."
    if failure and failure.message in troubles.faults:
        return f"The simulation failed{where}, which is a limit of the auditor: {failure.message}"
    return None


def lacks_gpus(clue: str) -> bool:
    """Whether the job asked for a GPU beyond the ones that were presented."""
    return bool(_TOO_FEW_GPUS.search(clue))
