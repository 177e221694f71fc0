"""Real GPUs, seen through NVML. It reads the driver's books and never creates a CUDA context."""

from auditor.dryrun.nvml.choice import GpuChoice, choose_gpus
from auditor.dryrun.nvml.gateway import NvmlUnavailable
from auditor.dryrun.nvml.sampler import GpuSampler

__all__ = ["GpuChoice", "GpuSampler", "NvmlUnavailable", "choose_gpus"]
