"""Tells a failure that the simulation caused from one that the job would have had on real GPUs too."""

import re

from auditor.dryrun import symptoms
from auditor.dryrun.journals import Journals
from auditor.dryrun.virtual.troubles import troubles_in
from auditor.model.probe_events import Failed
from auditor.probe.shared_names import TOO_FEW_GPUS, refusal_of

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
            r"libcuda\.so|libcudart|libnvidia-ml|libc10_cuda|libtorch_cuda|nvcc|CUDA_HOME|nvidia-smi",
            "active drivers|CUDA driver|cudaError|cudaGetDeviceCount|NVML",
            r"with Gloo|ProcessGroupGloo|[Bb]ackend gloo|getFuture not implemented",
        )
    )
)
# Only native code can tell that a tensor or a GPU is virtual. From Python the same words are true.
_WANTS_A_GPU = re.compile(
    r"(must be|expected( \w+){0,3}|only supports?|to be)( on| a| an)* (CUDA|GPU)|is_cuda(\(\))? to be true|"
    "No CUDA GPUs are available|NCCL is only supported with GPUs"
)
_ABOUT_HARDWARE = re.compile(r"cuda|gpu|nvidia|triton|driver|kernel|native|\.so\b", re.IGNORECASE)
# What comes of a native library that was not loaded.
_FROM_A_MISSING_LIBRARY = ("ImportError", "ModuleNotFoundError", "OSError", "AttributeError", "NameError")
_NOT_THERE = re.compile(r"install|not (available|defined|found)|requir|No (module|package)", re.IGNORECASE)
_FRAME = re.compile(r'File "([^"]+)", line \d+, in (\S+)\n(?: {4}(.*)\n)?')


def beyond_simulation(failure: Failed | None, clue: str, journals: Journals) -> str | None:
    """Why the run is `unsupported`, as a sentence. None if the failure is the job's own."""
    trace = failure.traceback if failure else clue
    where = f" at {failure.at}" if failure and failure.at else ""
    troubles = troubles_in(journals)
    for refusal in troubles.refusals:
        if refusal_of(refusal.call) in trace:
            return f"{refusal.sentence}."
    origin = failure.origin if failure else None
    if origin == "cpu-operator":
        return None
    if troubles.broken:
        return f"The simulation does not work with these versions of the job's libraries: {troubles.broken[0]}."
    if package := next((each for each in troubles.absent if _is_missed(each, clue)), None):
        return f"`{package}`{where} cannot be simulated: the job found it missing, and needed it later."
    if kernel := _NO_CPU_KERNEL.search(clue):
        return f"`{kernel[1] or kernel[2]}`{where} cannot be simulated: it has no kernel for the CPU."
    if (native := _IN_NATIVE_PACKAGE.search(trace)) and _is_for_want_of_hardware(failure, native[2], clue):
        call = native[1].replace("/", ".") + ("" if native[2].startswith("<") else f".{native[2]}")
        return f"`{call}`{where} cannot be simulated: it needs a real GPU."
    is_fooled = origin == "native" and _WANTS_A_GPU.search(clue)
    if is_fooled or symptoms.lacks_cuda_build(clue) or _NEEDS_HARDWARE.search(clue):
        frames = _FRAME.findall(trace)
        call = f"`{frames[-1][2].strip()[:100] or frames[-1][1]}`" if frames else "A call"
        return f"{call}{where} cannot be simulated: it needs a real GPU."
    if failure and failure.message in troubles.faults:
        return f"The simulation failed{where}, which is a limit of the auditor: {failure.message}"
    return None


def _is_missed(package: str, clue: str) -> bool:
    """Of a job that caught the failed import, and then needed the package after all."""
    return bool(_NOT_THERE.search(clue)) and package.partition("_")[0] in clue.lower()


def _is_for_want_of_hardware(failure: Failed | None, function: str, clue: str) -> bool:
    """A package with native code also checks its arguments and calls torch, and those errors are the job's own."""
    if failure is None or function == "<module>" or failure.exception in _FROM_A_MISSING_LIBRARY:
        return True
    return failure.exception.startswith("NVMLError") or bool(_ABOUT_HARDWARE.search(clue))


def lacks_gpus(clue: str, journals: Journals, presented: int) -> bool:
    """Whether the job asked for a GPU beyond the ones that were presented, and had hidden none of those itself."""
    starts = (record for journal in journals for record in journal.gpu_records if record["kind"] == "cuda-started")
    return bool(re.search(TOO_FEW_GPUS, clue)) and all(len(start["visible"]) >= presented for start in starts)
