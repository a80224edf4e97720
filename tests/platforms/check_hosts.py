"""Fine-tunes with the slimgrad program on two hosts, cuts the link between them, and resumes.

usage: check_hosts.py PROGRAM

Each host is a network namespace with a name of its own, and one virtual cable joins them. They share the disk.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = os.path.abspath(sys.argv[1])
MODEL = Path(__file__).resolve().parent.parent / "lm" / "files" / "chat"
NEW_HOST = ["unshare", "--net", "--uts"]
STEPS = 150


def shell(command):
    subprocess.run(command, shell=True, check=True)


class Hosts(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        second = self.enterContext(subprocess.Popen([*NEW_HOST, "sh", "-c", "hostname second && echo && exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        second.stdout.readline()
        self.on_second = f"nsenter --target {second.pid} --net --uts"
        shell(f"hostname first && ip link add cable type veth peer name cable netns {second.pid}")
        for number, prefix in ((1, ""), (2, self.on_second)):
            shell(f"{prefix} sh -c 'ip address add 192.0.2.{number}/24 dev cable && ip link set cable up && ip link set lo up'")
        self.addCleanup(shell, f"pkill -KILL --ns {second.pid} --nslist net")  # mpirun cannot end its daemon over a cut link.
        # mpirun calls this in the place of ssh, with the host and then the command.
        self.agent = self.folder / "agent"
        self.agent.write_text(f'#!/bin/sh\nshift\nexec {self.on_second} sh -c "$*"\n')
        self.agent.chmod(0o755)

    def start(self, out, *options, timeout=600):
        launcher = [os.environ["MPIEXEC"], "--host", "192.0.2.1,192.0.2.2", "-n", "2", "--bind-to", "none", "--mca", "plm_rsh_agent", self.agent,
                    "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "cable", "--mca", "oob_tcp_if_include", "cable", "-x", f"SLIMGRAD_TIMEOUT={timeout}"]
        command = ["finetune", MODEL, MODEL / "chats.jsonl", "--out", out, "--steps", STEPS, "--batch", 2, "--context", 48, "--lr", 0.01, "--samples", 0, "--json"]
        with (self.folder / "errors").open("w") as errors:
            return self.enterContext(subprocess.Popen(list(map(str, [*launcher, PROGRAM, *command, *options])), cwd=self.folder, text=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors))

    def errors(self):
        return (self.folder / "errors").read_text()

    def losses(self, out):
        job = self.start(out)
        printed = job.communicate()[0]
        self.assertEqual(job.returncode, 0, self.errors())
        return {line["step"]: line["loss"] for line in map(json.loads, printed.splitlines())}

    def test_a_cut_link_ends_the_job_and_the_last_checkpoint_resumes(self):
        whole = self.losses("whole")
        job = self.start("broken", "--save-every", 2, timeout=5)
        for _ in range(5):
            job.stdout.readline()
        # mpirun outlives its ranks until TCP gives up on the other host. This makes that 13 s rather than 15 minutes.
        Path("/proc/sys/net/ipv4/tcp_retries2").write_text("5")
        # Packets vanish, and neither end is told.
        shell(f"{self.on_second} ip address flush dev cable")
        self.assertNotEqual(job.wait(), 0)
        self.assertIn("within SLIMGRAD_TIMEOUT", self.errors())

        shell(f"{self.on_second} ip address add 192.0.2.2/24 dev cable")
        resumed = self.losses("broken")
        self.assertGreater(min(resumed), 4)
        self.assertEqual(resumed, {step: loss for step, loss in whole.items() if step >= min(resumed)})
        self.assertEqual(*((self.folder / out / "adapter_model.safetensors").read_bytes() for out in ("broken", "whole")))


if __name__ == "__main__":
    if sys.argv[2:] == ["inside"]:
        unittest.main(argv=sys.argv[:1])
    first_host = NEW_HOST + ["--map-root-user"] * (os.geteuid() != 0)
    if not all(map(shutil.which, ("ip", "unshare", "nsenter", "pkill"))) or subprocess.run([*first_host, "ip", "link", "add", "name", "probe", "type", "veth"]).returncode != 0:
        print("Skipped: it needs iproute2, procps, and the right to make network namespaces.")
        sys.exit(77)
    os.execvp(first_host[0], [*first_host, sys.executable, *sys.argv, "inside"])
