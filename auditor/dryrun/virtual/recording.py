from auditor.dryrun.plan import Plan
from auditor.dryrun.summary import Family
from auditor.model.gpu_recording import GpuRecording


def virtual_recording(plan: Plan, family: Family) -> GpuRecording | None:
    return None
