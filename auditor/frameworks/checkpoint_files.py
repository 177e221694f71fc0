"""What libraries put into the files that `torch.load` reads."""

import re

# Transformers' `Trainer` and Accelerate's `save_state` write these from the GPU. PEFT's adapters are safetensors.
TRAINERS_FILES = re.compile(r"(pytorch_model|optimizer)(_[\d*]+)?\.(bin|pt)")
# With one of these set, FSDP gathers the state on the CPU.
OFFLOADING_KEYWORDS = ("offload_to_cpu", "cpu_offload")
DOWNLOADERS = ("download_url_to_file", "load_state_dict_from_url", "load_url", "hf_hub_download", "snapshot_download")
