"""The built-in catalogue: common accelerator machines, and a few plain ones to go with them.

AWS's shapes are those of EC2's DescribeInstanceTypes. Prices are on-demand list prices for Linux in US dollars, as
Karpenter's providers recorded them in pkg/providers/pricing. A layout is here only where a source shows it.
"""

from functools import cache

from kubestow.api.catalog import (
    EFA,
    NEURON,
    NEURON_CORE,
    NVIDIA_GPU,
    ON_DEMAND,
    Catalog,
    InstanceType,
    Location,
    NumaNodes,
    Rate,
)

_AWS_PRICES = Location("us-east-1"), "the list prices for us-east-1 of 2026-07-20, from aws/karpenter-provider-aws"
_AZURE_PRICES = Location("eastus"), "the list prices for eastus of 2026-06-18, from Azure/karpenter-provider-azure"

# Name, vCPUs, GiB; accelerators, their model and MiB; EFA interfaces, pods, local GB; the CPU's maker; the price.
_AWS = """
g4dn.xlarge          4    16   1  t4            16384   0   29    125  intel  0.526
g4dn.2xlarge         8    32   1  t4            16384   0   29    225  intel  0.752
g4dn.4xlarge        16    64   1  t4            16384   0   29    225  intel  1.204
g4dn.8xlarge        32   128   1  t4            16384   1   58    900  intel  2.176
g4dn.12xlarge       48   192   4  t4            16384   1  234    900  intel  3.912
g4dn.16xlarge       64   256   1  t4            16384   1   58    900  intel  4.352
g5.xlarge            4    16   1  a10g          22888   0   58    250  amd    1.006
g5.2xlarge           8    32   1  a10g          22888   0   58    450  amd    1.212
g5.4xlarge          16    64   1  a10g          22888   0  234    600  amd    1.624
g5.8xlarge          32   128   1  a10g          22888   1  234    900  amd    2.448
g5.12xlarge         48   192   4  a10g          22888   1  737   3800  amd    5.672
g5.16xlarge         64   256   1  a10g          22888   1  234   1900  amd    4.096
g5.24xlarge         96   384   4  a10g          22888   1  737   3800  amd    8.144
g5.48xlarge        192   768   8  a10g          22888   1  345   7600  amd    16.288
g6.xlarge            4    16   1  l4            22888   0   58    250  amd    0.8048
g6.2xlarge           8    32   1  l4            22888   0   58    450  amd    0.9776
g6.4xlarge          16    64   1  l4            22888   0  234    600  amd    1.3232
g6.8xlarge          32   128   1  l4            22888   1  234    900  amd    2.0144
g6.12xlarge         48   192   4  l4            22888   1  234   3760  amd    4.6016
g6.16xlarge         64   256   1  l4            22888   1  737   1880  amd    3.3968
g6.24xlarge         96   384   4  l4            22888   1  737   3760  amd    6.6752
g6.48xlarge        192   768   8  l4            22888   1  737   7520  amd    13.3504
g6e.xlarge           4    32   1  l40s          45776   0   58    250  amd    1.861
g6e.2xlarge          8    64   1  l40s          45776   0   58    450  amd    2.24208
g6e.4xlarge         16   128   1  l40s          45776   0  234    600  amd    3.00424
g6e.8xlarge         32   256   1  l40s          45776   1  234    900  amd    4.52856
g6e.12xlarge        48   384   4  l40s          45776   1  292   3800  amd    10.49264
g6e.16xlarge        64   512   1  l40s          45776   1  737   1900  amd    7.57719
g6e.24xlarge        96   768   4  l40s          45776   2  492   3800  amd    15.06559
g6e.48xlarge       192  1536   8  l40s          45776   4  492   7600  amd    30.13118
p4d.24xlarge        96  1152   8  a100          40960   4  737   8000  intel  21.957642
p4de.24xlarge       96  1152   8  a100          81920   4  737   8000  intel  27.44705
p5.4xlarge          16   256   1  h100          81920   1  118   3800  amd    6.88
p5.48xlarge        192  2048   8  h100          81920  32  100  30400  amd    55.04
p5e.48xlarge       192  2048   8  h200         144384  32  100  30400  amd    -
p5en.48xlarge      192  2048   8  h200         144384  16  198  30400  intel  63.296
p6-b200.48xlarge   192  2048   8  b200         183359   8  198  30400  intel  113.9328
inf2.xlarge          4    16   1  inferentia2       0   0   58      0  amd    0.7582
inf2.8xlarge        32   128   1  inferentia2       0   0  234      0  amd    1.96786
inf2.24xlarge       96   384   6  inferentia2       0   0  737      0  amd    6.49063
inf2.48xlarge      192   768  12  inferentia2       0   0  737      0  amd    12.98127
trn1.2xlarge         8    32   1  trainium          0   0   58    474  intel  1.34375
trn1.32xlarge      128   512  16  trainium          0   8  247   7600  intel  21.5
m5.large             2     8   0  -                 0   0   29      0  intel  0.096
m5.xlarge            4    16   0  -                 0   0   58      0  intel  0.192
m5.2xlarge           8    32   0  -                 0   0   58      0  intel  0.384
m5.4xlarge          16    64   0  -                 0   0  234      0  intel  0.768
m5.8xlarge          32   128   0  -                 0   0  234      0  intel  1.536
m6i.large            2     8   0  -                 0   0   29      0  intel  0.096
m6i.xlarge           4    16   0  -                 0   0   58      0  intel  0.192
m6i.2xlarge          8    32   0  -                 0   0   58      0  intel  0.384
m6i.4xlarge         16    64   0  -                 0   0  234      0  intel  0.768
m6i.8xlarge         32   128   0  -                 0   0  234      0  intel  1.536
m7i.large            2     8   0  -                 0   0   29      0  intel  0.1008
m7i.xlarge           4    16   0  -                 0   0   58      0  intel  0.2016
m7i.2xlarge          8    32   0  -                 0   0   58      0  intel  0.4032
m7i.4xlarge         16    64   0  -                 0   0  234      0  intel  0.8064
m7i.8xlarge         32   128   0  -                 0   0  234      0  intel  1.6128
m7g.large            2     8   0  -                 0   0   29      0  aws    0.0816
m7g.xlarge           4    16   0  -                 0   0   58      0  aws    0.1632
m7g.2xlarge          8    32   0  -                 0   0   58      0  aws    0.3264
m7g.4xlarge         16    64   0  -                 0   0  234      0  aws    0.6528
m7g.8xlarge         32   128   0  -                 0   0  234      0  aws    1.3056
c5.large             2     4   0  -                 0   0   29      0  intel  0.085
c5.xlarge            4     8   0  -                 0   0   58      0  intel  0.17
c5.2xlarge           8    16   0  -                 0   0   58      0  intel  0.34
c5.4xlarge          16    32   0  -                 0   0  234      0  intel  0.68
c6i.large            2     4   0  -                 0   0   29      0  intel  0.085
c6i.xlarge           4     8   0  -                 0   0   58      0  intel  0.17
c6i.2xlarge          8    16   0  -                 0   0   58      0  intel  0.34
c6i.4xlarge         16    32   0  -                 0   0  234      0  intel  0.68
c6i.8xlarge         32    64   0  -                 0   0  234      0  intel  1.36
r6i.large            2    16   0  -                 0   0   29      0  intel  0.126
r6i.xlarge           4    32   0  -                 0   0   58      0  intel  0.252
r6i.2xlarge          8    64   0  -                 0   0   58      0  intel  0.504
r6i.4xlarge         16   128   0  -                 0   0  234      0  intel  1.008
r6i.8xlarge         32   256   0  -                 0   0  234      0  intel  2.016
t3.small             2     2   0  -                 0   0   11      0  intel  0.0208
t3.medium            2     4   0  -                 0   0   17      0  intel  0.0416
t3.large             2     8   0  -                 0   0   35      0  intel  0.0832
t3.xlarge            4    16   0  -                 0   0   58      0  intel  0.1664
"""
# Name, vCPUs, threads a core, GiB, GPUs, their GKE label, and the price. Google prices only a machine's parts.
_OTHERS = (
    ("a2-highgpu-8g", 96, 2, 680, 8, "nvidia-tesla-a100", None),
    ("a3-highgpu-8g", 208, 2, 1872, 8, "nvidia-h100-80gb", None),
    ("a3-megagpu-8g", 208, 2, 1872, 8, "nvidia-h100-mega-80gb", None),
    ("a4-highgpu-8g", 224, 2, 3968, 8, "nvidia-b200", None),
    ("Standard_NC16as_T4_v3", 16, 1, 110, 1, "", 1.204),
    ("Standard_NC24ads_A100_v4", 24, 1, 220, 1, "", 3.673),
    ("Standard_ND96asr_v4", 96, 1, 900, 8, "", 27.197),
    ("Standard_ND96isr_H100_v5", 96, 1, 1900, 8, "", 98.32),
    ("Standard_D2s_v3", 2, 2, 8, 0, "", 0.096),
    ("Standard_D4s_v3", 4, 2, 16, 0, "", 0.192),
    ("Standard_D64s_v3", 64, 2, 256, 0, "", 3.072),
    ("Standard_F16s_v2", 16, 2, 32, 0, "", 0.677),
)

_HWLOC = "hwloc dumps in ai-dynamo/nixl"
_GOOGLE = "GoogleCloudPlatform/cluster-toolkit and container-engine-accelerators"
_AZURE = "NCCL topology files in Azure/azhpc-images"
_HALVES = {NVIDIA_GPU: (4, 4)}
_LAYOUTS = {
    "p4d.24xlarge": NumaNodes(2, _HALVES | {EFA: (2, 2)}, _HWLOC),
    "p5.48xlarge": NumaNodes(2, _HALVES | {EFA: (16, 16)}, _HWLOC),
    "p5en.48xlarge": NumaNodes(2, _HALVES | {EFA: (8, 8)}, _HWLOC),
    "p6-b200.48xlarge": NumaNodes(2, _HALVES | {EFA: (4, 4)}, _HWLOC),
    "g5.48xlarge": NumaNodes(2, {}, _HWLOC),
    "g6.48xlarge": NumaNodes(2, _HALVES | {EFA: (1, 0)}, _HWLOC),
    "a3-highgpu-8g": NumaNodes(2, _HALVES, _GOOGLE),
    "a3-megagpu-8g": NumaNodes(2, _HALVES, _GOOGLE),
    "a4-highgpu-8g": NumaNodes(2, _HALVES, _GOOGLE),
    "Standard_ND96asr_v4": NumaNodes(4, {NVIDIA_GPU: (2, 2, 2, 2)}, _AZURE),
    "Standard_ND96isr_H100_v5": NumaNodes(2, _HALVES, _AZURE),
}
_USABLE_GIB = {  # from the same hwloc dumps
    "p4d.24xlarge": 1122,
    "p5.48xlarge": 2000,
    "p5en.48xlarge": 2000,
    "p6-b200.48xlarge": 1996,
    "g5.48xlarge": 748,
    "g6.48xlarge": 728,
}
_NEURON_MODELS = ("inferentia2", "trainium")
_CORES_PER_NEURON_DEVICE = 2


@cache
def built_in() -> Catalog:
    catalog = Catalog()

    def add(kind: InstanceType, price: float | None, prices: tuple[Location, str]) -> None:
        catalog.types[kind.name] = kind
        if price:
            catalog.rates[kind.name] = {(prices[0], ON_DEMAND): Rate(price, prices[1])}

    for *columns, written in map(str.split, _AWS.strip().splitlines()):
        add(_aws_type(*columns), None if written == "-" else float(written), _AWS_PRICES)
    for name, cpus, threads, gib, gpus, model, price in _OTHERS:
        details = {"gke-accelerator": model} if model else {"gpu-manufacturer": "nvidia" if gpus else ""}
        devices = {NVIDIA_GPU: gpus} if gpus else {}
        kind = InstanceType(name, cpus, gib * 1024, "amd64", threads, devices, details, numa=_LAYOUTS.get(name))
        add(kind, price, _AZURE_PRICES)
    return catalog


def _aws_type(*columns: str) -> InstanceType:
    name, cpus, gib, count, model, gpu_mib, efa, pods, local, maker = columns
    devices = {EFA: int(efa)}
    details = {"hypervisor": "nitro", "cpu-manufacturer": maker, "local-nvme": local if int(local) else ""}
    if model in _NEURON_MODELS:
        devices |= {NEURON: int(count), NEURON_CORE: int(count) * _CORES_PER_NEURON_DEVICE}
        details |= {"accelerator-name": model, "accelerator-manufacturer": "aws", "accelerator-count": count}
    elif int(count):
        devices[NVIDIA_GPU] = int(count)
        details |= {"gpu-name": model, "gpu-manufacturer": "nvidia", "gpu-count": count, "gpu-memory": gpu_mib}
    return InstanceType(
        name,
        int(cpus),
        int(gib) * 1024,
        threads_per_core=1 if maker == "aws" else 2,
        devices=devices,
        details=details,
        eni_pods=int(pods),
        usable_memory_mib=_USABLE_GIB.get(name, 0) * 1024 or None,
        numa=_LAYOUTS.get(name),
    )
