"""A real SLURM cluster of two nodes, in namespaces of its own so that it meets nothing else on the host."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "mungekey", "ip", "unshare", "nsenter")
NAMESPACES = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
SECONDS_BEFORE_A_HANG = 900
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL")

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
GresTypes=gpu
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
KillWait=300
MessageTimeout=60
BatchStartTimeout=120
MinJobAge=3600
MailProg=/bin/true
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=2 RealMemory=65536 Gres=gpu:2
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=2 RealMemory=65536 Gres=gpu:2
PartitionName=normal Nodes=n1,n2 Default=YES PriorityTier=1
PartitionName=urgent Nodes=n1,n2 PriorityTier=2
"""

# The first process of its namespace: when its input closes, every daemon and job ends with it.
START = """
set -e
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # Without a second address, SLURM cannot resolve 127.0.0.1.
mungekey --create --keyfile munge.key
munged --force --key-file "$PWD/munge.key" --socket "$PWD/munge.socket" --pid-file "$PWD/munge.pid" \
    --log-file "$PWD/munge.log" --seed-file "$PWD/munge.seed"
slurmctld -c
slurmd -N n1
slurmd -N n2
echo started
read -r
"""


def why_no_cluster():
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        return f"needs {', '.join(missing)}; .ci/install-system installs them"
    if os.geteuid() or subprocess.run([*NAMESPACES, "true"], capture_output=True).returncode:
        return "needs root, and the right to make namespaces"
    return None


class Cluster:
    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="slurm-")  # Short enough for a socket's path.
        folder = Path(self._folder.name)
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        # SLURM wants a device file for each GPU, and without cgroups it does nothing with them.
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        self.variables = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": f"{folder}:{os.environ['PATH']}"}
        self._daemons = subprocess.Popen(
            [*NAMESPACES, "bash", "-c", START],
            cwd=folder,
            env=os.environ | self.variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._daemons.stdout.readline() == "started\n"
        self._enter = ["nsenter", f"--net=/proc/{self._daemons.pid}/ns/net"]
        for name in ("sbatch", "scancel", "squeue"):  # What `guidecap submit` calls. A job is already inside.
            enter = f'[ "$SLURM_JOB_ID" ] || set -- {" ".join(self._enter)} "$@"'
            (folder / name).write_text(f'#!/bin/sh\nset -- {shutil.which(name)} "$@"\n{enter}\nexec "$@"\n')
            (folder / name).chmod(0o755)
        self.wait_for(lambda: self.run("sinfo", "--noheader", "--format=%T").split() == ["idle"])
        return self

    def __exit__(self, *_):
        self._daemons.stdin.close()
        self._daemons.wait()
        self._daemons.stdout.close()
        self._folder.cleanup()

    def run(self, *command):
        return subprocess.check_output([*self._enter, *command], env=os.environ | self.variables, text=True)

    def states(self):
        """Every job and array task that SLURM knows."""
        lines = self.run("squeue", "--noheader", "--states=all", "--array", "--format=%i %T").splitlines()
        return dict(line.split() for line in lines)

    def wait_for(self, condition, job=None):
        """Gives up early if `job` ends."""
        deadline = time.monotonic() + SECONDS_BEFORE_A_HANG
        while True:
            ended = job and self.states()[job] in ENDED
            if condition():
                return
            assert not ended and time.monotonic() < deadline, self.run("scontrol", "show", "jobs")
            time.sleep(0.5)

    def drain(self):
        self.wait_for(lambda: set(self.states().values()) <= set(ENDED))
        return self.states()
