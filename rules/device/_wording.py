"""What the device rules say alike."""

STRAY_CONTEXT = (
    "Every rank but the first opens a CUDA context on GPU 0, which takes 300 MiB to 1 GiB each until the job ends. On "
    "GPUs in exclusive mode the job fails instead."
)
UNSURE = (
    " This is a note because a call that the scan could not follow, or a file that it could not read, may select the "
    "device first; `audit jobs` lists those."
)
SEEN_AS_A_STRAY = (
    "A dry run on two or more GPUs, real or virtual, confirms it when a rank that ran this line has a context on a GPU "
    "that is not its own."
)
