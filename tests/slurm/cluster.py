"""A real SLURM of two nodes, from `make slurm`, in a network namespace that has nothing but loopback."""

import os
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from auditor.dryrun.tree import end_all
from tests.dryrun.harness import PATIENCE

UNPACKED = Path(__file__).parents[2] / ".venv" / "slurm" / "usr"
NODES = ("n0", "n1")
# Any two devices pass for GPUs.
GPUS = "Name=gpu File=/dev/zero,/dev/full Flags=nvidia_gpu_env\n"
# SLURM resolves no name at all on a machine whose only address is 127.0.0.1.
HOLD = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && hostname localhost && echo && exec sleep infinity"
CONFIG = """
ClusterName=audit
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=17000
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/none
CredType=cred/none
PluginDir={plugins}
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
StateSaveLocation={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
NodeName=n[0-1] NodeAddr=127.0.0.1 Port=[17001-17002] CPUs=4 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
"""


class Cluster:
    def __init__(self, folder, namespace):
        [plugins] = UNPACKED.glob("lib/*/slurm-wlm")
        (folder / "slurm.conf").write_text(CONFIG.format(plugins=plugins, folder=folder))
        (folder / "gres.conf").write_text(GPUS)
        self.entrance = ["nsenter", f"--target={namespace}", "--net", "--uts"]
        self.environ = {
            "PATH": os.pathsep.join([str(UNPACKED / "bin"), str(UNPACKED / "sbin"), os.environ["PATH"]]),
            "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}",
            "SLURM_CONF": str(folder / "slurm.conf"),
            "HOME": str(folder),
        }

    def run(self, *command, cwd=None):
        options = {"env": self.environ, "cwd": cwd, "timeout": PATIENCE, "text": True, "capture_output": True}
        return subprocess.run([*self.entrance, *map(str, command)], check=False, **options)


@contextmanager
def running_cluster(folder):
    with ExitStack() as daemons:
        holder = daemons.enter_context(_daemon(["unshare", "--net", "--uts", "sh", "-c", HOLD], stdout=subprocess.PIPE))
        assert holder.stdout.readline(), "The namespaces could not be made."
        cluster, log = Cluster(folder, holder.pid), daemons.enter_context((folder / "daemons.log").open("w"))
        slurmd = ["slurmd", "-D", "-d", str(UNPACKED / "sbin" / "slurmstepd"), "-N"]
        for command in (["slurmctld", "-D"], *([*slurmd, node] for node in NODES)):
            daemons.enter_context(_daemon([*cluster.entrance, *command], env=cluster.environ, stdout=log, stderr=log))
        deadline = time.monotonic() + 30
        while cluster.run("sinfo", "--noheader", "--Node", "--format=%t").stdout.split() != ["idle"] * len(NODES):
            assert time.monotonic() < deadline, (folder / "daemons.log").read_text()
            time.sleep(0.2)
        yield cluster


@contextmanager
def _daemon(command, **options):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            family = [daemon := psutil.Process(process.pid), *daemon.children(recursive=True)]
            end_all(lambda: family)
