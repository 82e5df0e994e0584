"""Catalogue files, in the forms that people save them."""

import gzip
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kubestow import InputError, load_catalog
from kubestow.api.catalog import Location
from tests.catalog.builders import HEADER, A, aws_type, table

AWS = {"InstanceTypes": [aws_type("g9.48xlarge", 192, 768, 8, cards=(2, 2, 2), addresses=50)]}
GCP = [
    {
        "kind": "compute#machineType",
        "name": "g2-standard-24",
        "zone": zone,
        "guestCpus": 24,
        "memoryMb": 98304,
        "accelerators": [{"guestAcceleratorType": "nvidia-l4", "guestAcceleratorCount": 2}],
    }
    for zone in ("us-central1-a", "https://www.googleapis.com/compute/v1/projects/p/zones/us-central1-b")
]
AZURE = [
    {"resourceType": "disks", "name": "Premium_LRS", "capabilities": None},
    {
        "resourceType": "virtualMachines",
        "name": "Standard_NC24ads_A100_v4",
        "locations": ["eastus"],
        "locationInfo": [{"location": "EastUS", "zones": ["1", "2"]}],
        "restrictions": [{"type": "Zone", "restrictionInfo": {"locations": ["eastus"], "zones": ["2"]}}],
        "capabilities": [{"name": n, "value": v} for n, v in (("vCPUs", "24"), ("MemoryGB", "220"), ("GPUs", "1"))],
    },
]
PRICES = table(f"g9.48xlarge,192.0,1152.0,L4,8.0,us-east-1,{A},13.35,4.125", f"m9.large,2,8,,,us-east-1,{A},0.096,")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalogs")

    def read(*contents):
        for number, each in enumerate(contents):
            data = each if isinstance(each, str | bytes) else json.dumps(each, indent=1)
            (folder / f"file-{number}").write_bytes(data if isinstance(data, bytes) else data.encode())
        return load_catalog(folder / f"file-{number}" for number in range(len(contents)))

    return read


def costs(catalog, name):
    return {capacity: rate.hourly_cost for (_, capacity), rate in catalog.rates[name].items()}


def shape(kind):
    return kind.cpus, kind.memory_mib, kind.devices


def test_aws_counts_the_interfaces_of_the_default_card(read):
    kind = read(AWS).types["g9.48xlarge"]
    assert shape(kind) == (192, 768 * 1024, {"nvidia.com/gpu": 8})
    assert (kind.eni_pods, kind.details["gpu-name"], kind.details["local-nvme"]) == (100, "l4", "900")


def test_aws_offerings_give_the_zones(read):
    offerings = [{"InstanceType": "g9.48xlarge", "LocationType": "availability-zone", "Location": A}]
    assert read(AWS, {"InstanceTypeOfferings": offerings}).locations == {"g9.48xlarge": {Location("us-east-1", A)}}


def test_gcloud(read):
    catalog = read(GCP)
    assert shape(catalog.types["g2-standard-24"]) == (24, 98304, {"nvidia.com/gpu": 2})
    assert catalog.locations["g2-standard-24"] == {("us-central1", "us-central1-a"), ("us-central1", "us-central1-b")}


def test_az_leaves_out_disks_and_restricted_zones(read):
    catalog = read(AZURE)
    assert [shape(each) for each in catalog.types.values()] == [(24, 220 * 1024, {"nvidia.com/gpu": 1})]
    assert catalog.locations == {"Standard_NC24ads_A100_v4": {("eastus", "eastus-1")}}


def test_a_table_gives_prices_and_does_not_outrank_the_cloud(read):
    catalog = read(AWS, PRICES)
    assert costs(catalog, "g9.48xlarge") == {"on-demand": 13.35, "spot": 4.125}
    assert costs(catalog, "m9.large") == {"on-demand": 0.096, "spot": None}
    assert [each.memory_mib for each in catalog.types.values()] == [768 * 1024, 8 * 1024]


def test_a_google_machine_costs_its_gpus_too_or_is_unpriced(read):
    place = "us-central1,us-central1-a"
    catalog = read(
        table(
            f"a2-highgpu-2g,24,170,,,{place},1.5,0.5", f",,,A100,2,{place},6,2", f"a3-highgpu-8g,208,1872,,,{place},9,3"
        )
    )
    assert costs(catalog, "a2-highgpu-2g") == {"on-demand": 7.5, "spot": 2.5}
    assert catalog.types["a2-highgpu-2g"].devices == {"nvidia.com/gpu": 2}
    assert costs(catalog, "a3-highgpu-8g") == {"on-demand": None, "spot": None}


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("text", [PRICES, *(json.dumps(each, indent=1) for each in (AWS, GCP, AZURE))], ids="tagz")
def test_encodings(read, text, save):
    assert read(save(text)) == read(text)


@pytest.mark.parametrize("value", [AWS, GCP, AZURE], ids="agz")
def test_yaml_output(read, value):
    assert read(yaml.safe_dump(value)) == read(value)


SPREADSHEETS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace("0.096", "0,096").replace(".0;", ";")
    .replace("13.35", "13,35").replace("4.125", "4,125"),
    "tabs": lambda text: text.replace(",", "\t"),
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "title and empty rows": lambda text: f"Prices of May,,,\n,,,\n{text},,,,\n\n",
    "trailing commas": lambda text: text.replace("\n", ",,\n"),
    "other spelling": lambda text: text.replace("InstanceType", " Instance Type ").replace("SpotPrice", "spot_price"),
    "currency and thousands": lambda text: text.replace("13.35", "$13.35 ").replace("1152.0", '"1,152"'),
    "index column": lambda text: "".join(f"{n or ''},{line}\n" for n, line in enumerate(text.splitlines())),
    "fenced": lambda text: f"```csv\n{text}```\n",
    "old Mac": lambda text: text.replace("\n", "\r"),
}  # fmt: skip


@pytest.mark.parametrize("save", SPREADSHEETS.values(), ids=SPREADSHEETS)
def test_spreadsheets(read, save):
    assert read(save(PRICES)) == read(PRICES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("InstanceType;Price\nm9.large;1,152\n", "line 2: the comma in Price '1,152' may mark decimals or thousands"),
        ("InstanceType,Price\nm9.large,1,5\n", "line 2: more cells than the header"),
        ("InstanceType,Price\nm9.large,-1\n", "line 2: Price '-1' is not a number"),
        ("InstanceType,Cost\nm9.large,1\n", "neither a column Price nor SpotPrice"),
        (HEADER, "no rows"),
        ("NAME ZONE CPUS\nn2-standard-2 us-central1-a 2\n", "--format=json"),
        ({"InstanceTypes": [{"InstanceType": "m9.large"}]}, "m9.large is not a whole instance type"),
        ([aws_type("m9.large", "two", 8)], r"m9.large: Expected `int`.*VCpuInfo.DefaultVCpus"),
        ([AZURE[1] | {"capabilities": []}], "the capability vCPUs is missing"),
        ([{"resourceType": "disks", "name": "Premium_LRS"}], "lists no instance types"),
        ([aws_type("m9 large", 2, 8)], "'m9 large' is not the name of an instance type"),
        ("InstanceType,Price\nm9 large,1\n", "line 2: 'm9 large' is not the name of an instance type"),
        (json.dumps(AWS)[:200], "file-0"),
    ],
)
def test_errors_name_the_file_and_the_place(read, content, message):
    with pytest.raises(InputError, match=message) as error:
        read(content)
    assert "file-0: " in str(error.value)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from([PRICES, *map(json.dumps, (AWS, GCP, AZURE))]),
    st.integers(0, 900),
    st.text('",;\n-0.e[]{}x\0', max_size=3),
)
def test_a_damaged_file_is_read_or_refused(read, text, at, junk):
    at %= len(text)
    try:
        catalog = read(text[:at] + junk + text[at + 1 :])
    except InputError:
        return
    assert all(each.cpus > 0 for each in catalog.types.values())
    assert all(
        rate.hourly_cost is None or rate.hourly_cost > 0 for each in catalog.rates.values() for rate in each.values()
    )
