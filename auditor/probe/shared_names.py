"""What the probe and the supervisor must spell alike. It imports nothing, so that either side can import it."""

LOOPBACK = "127.0.0.1"
# The variables that hold the number and the name of the node that a process is on, where several are played.
NODE = "AUDIT_PROBE_NODE"
HOST_NAME = "AUDIT_PROBE_HOST"
# An empty file among the journals. Removing it says that a line was lost, and takes no room.
NOTHING_LOST = "nothing-lost"
# A process answers this signal, which is otherwise ignored, with its stack in a file beside its journal.
STACK_SIGNAL = "SIGURG"
STACK_SUFFIX = ".stack"
# In the temporary folder: the guardian's socket, the gateway's certificate authority, that one together with the
# user's, and a folder of those that the job's own code has added.
GUARD = "guard"
AUTHORITY = "authority.pem"
BUNDLE = "authorities.pem"
TRUSTED_BY_THE_JOB = "trusted"
# Topics of `Probe.saw`. Once it has joined a group, a process records every exit that it gets to see.
JOINED = "GroupJoined"
CHILD_FAILED = "ChildFailed"
# The whole name of an option that promises gradient checkpointing: the libraries' own spellings, which scripts copy.
CHECKPOINTING_OPTION = (
    r"(use_|enable_)?((grad|gradient|act|activation)s?_(checkpoint(ing)?|ckpt)|checkpoint_activations)"
)
# What CUDA, torch and Lightning say of a GPU's index that is too high.
TOO_FEW_GPUS = (
    r"invalid device ordinal|Invalid device id|device_count\(\) is \d|[Bb]ut (your|this) machine only has|"
    r"is out of range\. Please use a device index"
)


def refusal_of(call: str) -> str:
    """How the job's error begins. A library may raise its own in its place, and keep only these words."""
    return f"`{call}` cannot be simulated"


# On virtual GPUs these need not be installed. The equivalents of each follow this release.
SERVED_PACKAGES = {"flash_attn": "2.8.3", "flash_attn_interface": "3.0.0", "xformers": "0.0.32", "apex": "0.1"}
# Torch's words where the mask leaves none.
NO_GPUS = "No CUDA GPUs are available"
