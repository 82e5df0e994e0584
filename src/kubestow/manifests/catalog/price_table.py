"""A table of prices with the columns of SkyPilot's `vms.csv`, also as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from kubestow.api.catalog import (
    AMD_GPU,
    NEURON,
    NVIDIA_GPU,
    ON_DEMAND,
    SPOT,
    Catalog,
    InstanceType,
    Location,
    Rate,
    region_of,
)
from kubestow.manifests.apiserver.names import LABEL_VALUE
from kubestow.manifests.catalog.aws import GPU_RESOURCES, label_value
from kubestow.manifests.read.documents import Unreadable

_PRICES = {ON_DEMAND: "Price", SPOT: "SpotPrice"}
_NUMBERS = ("vCPUs", "MemoryGiB", "AcceleratorCount", *_PRICES.values())
_COLUMNS = {
    each.lower(): each for each in ("InstanceType", "AcceleratorName", "Region", "AvailabilityZone", "Arch", *_NUMBERS)
}
_MISSING = {"", "-", "nan", "na", "n/a", "#n/a", "null", "none"}
_DECORATION = re.compile(r"[\s'’$€£]|^[A-Z]{3}|[A-Z]{3}$")  # noqa: RUF001
_WITH_POINT = re.compile(r"(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?([eE][-+]?\d{1,2})?|\.\d+", re.ASCII)
_PLAIN = re.compile(r"\d+\.(\d{1,2}|\d{4,})", re.ASCII)
"""Most numbers: their point cannot mark thousands."""
_SWAPPED = str.maketrans(",.", ".,")
_RESOURCES = {
    "radeon|mi\\d": AMD_GPU,
    "gaudi": GPU_RESOURCES["habana"],
    "inferentia|trainium": NEURON,
    "tpu": "google.com/tpu",
}

# SkyPilot lists Google's machines without their GPUs, which have rows of their own.
_GOOGLE_MODELS = {
    "a2-highgpu": ("A100", "nvidia-tesla-a100"),
    "a2-megagpu": ("A100", "nvidia-tesla-a100"),
    "a2-ultragpu": ("A100-80GB", "nvidia-a100-80gb"),
    "a3-highgpu": ("H100", "nvidia-h100-80gb"),
    "a3-megagpu": ("H100-MEGA", "nvidia-h100-mega-80gb"),
    "a3-ultragpu": ("H200", "nvidia-h200-141gb"),
    "a4-highgpu": ("B200", "nvidia-b200"),
    "g2-standard": ("L4", "nvidia-l4"),
}
_GOOGLE_ACCELERATED = re.compile(r"((?:a\dx?|g[2-9]|ct\d\w*|tpu\w+)-[a-z]+)-(\d+)([gt]?)(-\w+)?")


class _Row(NamedTuple):
    line: int
    cells: dict[str, str]

    def text(self, column: str) -> str:
        text = self.cells.get(column, "")
        return "" if text.lower() in _MISSING else text

    @property
    def place(self) -> Location:
        zone = self.text("AvailabilityZone").lower()
        region = self.text("Region").lower() or region_of(zone)
        return Location(region, f"{region}-{zone}" if zone.isdecimal() else zone)


def read(data: bytes, source: str, catalog: Catalog) -> bool:
    """Add the table to the catalogue. False if the data has no such header. Raises Unreadable."""
    if re.match(rb"\s*[{\[]", data):
        return False
    start = data[: 1 << 16].decode(errors="replace")
    for delimiter in ",;\t|":
        if any("InstanceType" in _header(cells) for _, cells in islice(_lines(start, delimiter), 50) if len(cells) > 1):
            _Table(data.decode(errors="replace"), delimiter, source).add_to(catalog)
            return True
    return False


def _header(cells: list[str]) -> list[str]:
    return [_COLUMNS.get(re.sub(r"[\W_]", "", each).lower(), "") for each in cells]


def _lines(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=delimiter != "\t")
    try:
        for cells in reader:
            yield reader.line_num, [each.strip() for each in cells]
    except csv.Error as error:
        raise Unreadable(f"line {reader.line_num}: {error}") from None


class _Table:
    def __init__(self, text: str, delimiter: str, source: str) -> None:
        self._source, self._delimiter, lines = source, delimiter, _lines(text, delimiter)
        line, written = next((n, cells) for n, cells in lines if "InstanceType" in _header(cells))
        header = _header(written)
        if twice := [each for each in header if each and header.count(each) > 1]:
            raise Unreadable(f"line {line}: the column {twice[0]} is there twice")
        if {*header}.isdisjoint(_PRICES.values()):
            raise Unreadable(f"line {line}: there is neither a column Price nor SpotPrice")
        self._rows = []
        for line, cells in lines:
            if any(cells[len(header) :]):
                raise Unreadable(f"line {line}: more cells than the header has; quote a number that has a comma")
            if any(cells) and not cells[0].startswith("#") and cells != written:
                self._rows.append(_Row(line, dict(zip(header, cells, strict=False))))
        self._lists_accelerators = "AcceleratorName" in header
        self._accelerators = {
            (row.text("AcceleratorName"), self._number(row, "AcceleratorCount"), row.place): row
            for row in self._rows
            if not row.text("InstanceType")
        }

    def add_to(self, catalog: Catalog) -> None:
        rates: dict[str, dict[tuple[Location, str], Rate]] = {}
        described: dict[str, InstanceType] = {}
        for row in self._rows:
            name, place = row.text("InstanceType"), row.place
            if not name or name.lower() == "total":
                continue  # an accelerator or a sum
            if not LABEL_VALUE.fullmatch(name):
                if not any(map(row.text, _PRICES.values())):
                    continue  # a note
                raise Unreadable(f"line {row.line}: {name[:80]!r} is not the name of an instance type")
            if name not in described and (kind := self._instance_type(name, row)):
                described[name] = catalog.types[name] = kind.over(catalog.types.get(name))
            catalog.locations.setdefault(name, set()).add(place)
            for capacity_type, column in _PRICES.items():
                cost, known = self._price(name, row, column), rates.setdefault(name, {})
                if (old := known.get((place, capacity_type))) and old.hourly_cost not in (cost, None):
                    if cost is not None:
                        catalog.warnings.append((f"{self._source} has two prices, and the higher counts, for", name))
                    cost = max(cost or 0, old.hourly_cost or 0)
                known[place, capacity_type] = Rate(cost, self._source)
        if not rates:
            raise Unreadable("the table has no rows")
        for name, found in rates.items():
            earlier = catalog.rates.setdefault(name, {})
            earlier |= {key: rate for key, rate in found.items() if rate.hourly_cost is not None or key not in earlier}

    def _price(self, name: str, row: _Row, column: str) -> float | None:
        """SkyPilot writes 0 where it has no price, or where the accelerator's row has all of it."""
        cost = self._number(row, column)
        if cost is None or not (self._lists_accelerators and (attached := _attached(name, row))):
            return cost or None
        other = self._accelerators.get((attached[0], attached[2], row.place))
        extra = self._number(other, column) if other else None
        return round(cost + extra, 6) if extra else None

    def _instance_type(self, name: str, row: _Row) -> InstanceType | None:
        cpus, memory = self._number(row, "vCPUs"), self._number(row, "MemoryGiB")
        if not (cpus and memory):
            return None
        model, count = label_value(row.text("AcceleratorName")), int(self._number(row, "AcceleratorCount") or 0)
        devices, details = {}, {}
        if attached := _attached(name, row):
            _, details["gke-accelerator"], count = attached
            devices = {NVIDIA_GPU: count} if attached[0] else {}
        elif model and count:
            resource = next((each for pattern, each in _RESOURCES.items() if re.match(pattern, model)), NVIDIA_GPU)
            maker = next((maker for maker, each in GPU_RESOURCES.items() if each == resource), "aws")
            part, devices = "accelerator" if resource == NEURON else "gpu", {resource: count}
            model = re.sub(r"-\d+gb$", "", model)
            details = {f"{part}-name": model, f"{part}-manufacturer": maker, f"{part}-count": str(count)}
        arch = {"x86_64": "amd64", "amd64": "amd64", "arm64": "arm64"}.get(row.text("Arch").lower())
        if row.text("Arch").endswith("_mac"):
            arch = row.text("Arch")
        return InstanceType(name, max(1, int(cpus)), int(memory * 1024), arch, devices=devices or None, details=details)

    def _number(self, row: _Row, column: str) -> float | None:
        if not (written := row.text(column)):
            return None
        point, comma = _readings(written)
        if point is not None and comma is not None and point != comma:
            mark = self._decimal_mark or ("." if "." in written else "")
            if not mark:
                raise Unreadable(
                    f"line {row.line}: the comma in {column} {written[:40]!r} may mark decimals or thousands; "
                    "write it with a decimal point and no other mark"
                )
            point = point if mark == "." else comma
        if (number := comma if point is None else point) is None or number > 1e9:
            raise Unreadable(f"line {row.line}: {column} {written[:40]!r} is not a number from 0 to a billion")
        return number

    @cached_property
    def _decimal_mark(self) -> str:
        """As the numbers show it that can be read in only one way."""
        readings = map(_readings, {row.text(column) for row in self._rows for column in _NUMBERS})
        marks = {"," if point is None else "." for point, comma in readings if (point is None) != (comma is None)}
        return marks.pop() if len(marks) == 1 else ""


def _readings(written: str) -> tuple[float | None, float | None]:
    """With a decimal point, and with a decimal comma."""
    if _PLAIN.fullmatch(written):
        return float(written), None
    text = _DECORATION.sub("", written)
    point, comma = (
        float(each.replace(",", "")) if _WITH_POINT.fullmatch(each) else None
        for each in (text, text.translate(_SWAPPED))
    )
    return point, comma


def _attached(name: str, row: _Row) -> tuple[str, str, int] | None:
    """The accelerators that a Google machine comes with and its row leaves out: both their names, and the count."""
    if row.text("AcceleratorName") or not (match := _GOOGLE_ACCELERATED.fullmatch(name)):
        return None
    model, label = _GOOGLE_MODELS.get(match[1], ("", ""))
    return model, label, int(match[2]) if match[3] else {"24": 2, "48": 4, "96": 8}.get(match[2], 1)
