"""Memory and idle CPU of the scheduler, the extender and the autoscaler: what the chart's requests come from."""

import argparse
import os
import time
from pathlib import Path

from tests.autoscaler import support as scaling
from tests.autoscaler.cloud import CapiCloud, Group
from tests.lab import ControlPlane, objects
from tests.scheduler import support as binding

IDLE_SECONDS = 30


def cpu_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def fill(api, nodes, pods_each):
    names = [f"node-{n}" for n in range(nodes)]
    api.create_all(objects.node(name, {"cpu": "16"}) for name in names)
    api.create_all(binding.topology(name, [8, 8], {}) for name in names)
    api.create_all(binding.pinned(f"{name}-{n}", "100m", nodeName=name) for name in names for n in range(pods_each))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--pods-each", type=int, default=10)
    arguments = parser.parse_args()
    with ControlPlane() as cluster:
        scaling.install(cluster)
        binding.install_roles(cluster)
        fill(cluster.api, arguments.nodes, arguments.pods_each)
        # With `boot`, the cloud leaves the pods alone.
        with CapiCloud(cluster, [Group("spare")], boot=print) as cloud, scaling.Autoscaler(cloud, haste=[]) as scaler:
            scaling.opt_in(cloud, "spare", scaleDown=True)
            extender = binding.start_extender(cluster)
            roles = {
                "scheduler": binding.start_scheduler(cluster, "--no-leader-elect"),
                "extender": extender,
                "autoscaler": scaler.process,
                "kube-scheduler": cluster.scheduler(extender.configuration),
            }
            for name in (binding.NAME, "default-scheduler"):
                cluster.api.create(binding.pinned(name, 2, schedulerName=name))
                binding.wait_until_bound(cluster, name)
            scaler.let_pass(1)
            before = {name: cpu_seconds(process) for name, process in roles.items()}
            time.sleep(IDLE_SECONDS)
            for name, process in roles.items():
                idle = 1000 * (cpu_seconds(process) - before[name]) / IDLE_SECONDS
                print(f"{name:15} peak {process.peak_memory() / 2**20:4.0f} MiB, idle {idle:3.0f}m")


if __name__ == "__main__":
    main()
