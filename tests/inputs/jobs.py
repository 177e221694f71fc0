"""Small jobs with one known fault each, which must be found whatever lies beside them."""

FAULT = "cuda-before-set-device"
TRAIN = """\
import os
import torch

def main():
    torch.distributed.init_process_group("nccl")
    größe = torch.zeros(1).cuda()
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))

if __name__ == "__main__":
    main()
"""
HYDRA = """\
import hydra

@hydra.main(config_path="conf", config_name="job", version_base=None)
def main(cfg):
    print(cfg)

if __name__ == "__main__":
    main()
"""
DEEPSPEED = "import deepspeed\ndeepspeed.initialize(model=model, config='ds.json')\n"
LIGHTNING_CLI = "from lightning.pytorch.cli import LightningCLI\nLightningCLI()\n"


def rules_of(audit):
    return sorted(finding.rule for finding in audit.findings)


def left_out(audit):
    """All that the audit says it did not read or follow."""
    return [*(f"{skipped.path}: {skipped.reason}" for skipped in audit.files.skipped), *audit.gaps]
