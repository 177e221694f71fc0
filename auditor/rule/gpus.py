"""What a rule may read about a run's GPUs: `Recording.gpu` and its parts."""

from auditor.model.gpu_recording import Context, GpuRecording, Opening, RankPlacement, StackFrame

__all__ = ["Context", "GpuRecording", "Opening", "RankPlacement", "StackFrame"]
