"""Catalogue files, and the objects of Karpenter and eksctl, as plain values."""

import json

import yaml
from click.testing import CliRunner

from kubestow.cli import main
from tests.objects import NOW, ZONE, node

TYPE, POOL, CAPACITY = "node.kubernetes.io/instance-type", "karpenter.sh/nodepool", "karpenter.sh/capacity-type"
HEADER = "InstanceType,vCPUs,MemoryGiB,AcceleratorName,AcceleratorCount,Region,AvailabilityZone,Price,SpotPrice"
A, B, C = (f"us-east-1{letter}" for letter in "abc")


def table(*rows):
    return "\n".join([HEADER, *rows]) + "\n"


def aws_type(name, cpus, gib, gpus=0, cards=(4,), addresses=15, arch="x86_64"):
    gpu = {"Name": "L4", "Manufacturer": "NVIDIA", "Count": gpus, "MemoryInfo": {"SizeInMiB": 22888}}
    return {
        "InstanceType": name,
        "SupportedUsageClasses": ["on-demand", "spot"],
        "Hypervisor": "nitro",
        "ProcessorInfo": {"SupportedArchitectures": [arch], "Manufacturer": "AMD"},
        "VCpuInfo": {"DefaultVCpus": cpus, "DefaultThreadsPerCore": 2},
        "MemoryInfo": {"SizeInMiB": gib * 1024},
        "InstanceStorageInfo": {"TotalSizeInGB": 900, "NvmeSupport": "required"},
        "NetworkInfo": {
            "MaximumNetworkInterfaces": sum(cards),
            "DefaultNetworkCardIndex": 0,
            "NetworkCards": [{"NetworkCardIndex": n, "MaximumNetworkInterfaces": most} for n, most in enumerate(cards)],
            "Ipv4AddressesPerInterface": addresses,
        },
    } | ({"GpuInfo": {"Gpus": [gpu]}} if gpus else {})


def require(key, *values, operator="In", **more):
    return {"key": key, "operator": operator, "values": list(values), **more}


def node_pool(name, *requirements, labels=None, template=None, **spec):
    reference = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    inner = {"nodeClassRef": reference, "requirements": list(requirements), **(template or {})}
    spec |= {"template": {"metadata": {"labels": labels}, "spec": inner}}
    return {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec}


def node_class(zones=(A,), **spec):
    subnets = [{"zone": zone, "zoneID": f"use1-az{number}"} for number, zone in enumerate(zones, 1)]
    header = {"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": "default"}}
    return header | {"spec": spec, "status": {"subnets": subnets}}


def member(name, pool, kind, zone=A, capacity="on-demand", **size):
    return node(name, labels={POOL: pool, TYPE: kind, ZONE: zone, CAPACITY: capacity}, **size)


def cluster_config(*managed, region="us-east-1", **fields):
    header = {"apiVersion": "eksctl.io/v1alpha5", "kind": "ClusterConfig", "metadata": {"name": "ML", "region": region}}
    return header | {"managedNodeGroups": list(managed), **fields}


def run(folder, *objects, catalogs=(), flags=()):
    """Each catalogue is the text of a table, or a JSON value."""
    arguments = ["plan", "-", f"--now={NOW.isoformat()}", *flags]
    for number, each in enumerate(catalogs):
        (path := folder / f"catalog-{number}").write_text(each if isinstance(each, str) else json.dumps(each))
        arguments.append(f"--catalog={path}")
    flat = [each for given in objects for each in (given if isinstance(given, list) else [given])]
    text = yaml.safe_dump_all(json.loads(json.dumps(flat)))
    return CliRunner().invoke(main, arguments, text, catch_exceptions=False)


def plan(folder, *objects, catalogs=(), flags=()):
    result = run(folder, *objects, catalogs=catalogs, flags=[*flags, "-ojson"])
    assert result.exit_code in (0, 1), result.stderr
    return json.loads(result.stdout)


def order(answer):
    keys = ("instanceType", "zone", "capacityType", "count", "hourlyCost")
    return [tuple(map(line.get, keys)) for each in answer["scaleUp"] for line in each["offerings"]]


def said(answer):
    """All warnings, and all reasons why no group helps."""
    reasons = (line for pod in answer["pods"] for lines in pod.get("groups", {}).values() for line in lines)
    return "\n".join([*answer["warnings"], *reasons])


def waiting(answer):
    return sum(not each["node"] for each in answer["pods"])
