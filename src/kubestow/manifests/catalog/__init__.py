"""Catalogue files: what the clouds' command lines print of their instance types, and tables of prices."""

from collections.abc import Callable, Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from kubestow.api.catalog import Catalog
from kubestow.api.errors import InputError
from kubestow.api.text import printable
from kubestow.manifests.apiserver.names import LABEL_VALUE
from kubestow.manifests.catalog import aws, azure, gcp, price_table
from kubestow.manifests.decode.decoder import without_nulls
from kubestow.manifests.read import sources
from kubestow.manifests.read.documents import Unreadable
from kubestow.manifests.reader import documents_of

__all__ = ["load_catalog"]

_EXPECTED = (
    "expected the JSON of `aws ec2 describe-instance-types`, `gcloud compute machine-types list --format=json` or "
    "`az vm list-skus`, or a table with the columns InstanceType and Price"
)
_READERS: dict[str, Callable[[Any, Catalog], None]] = {
    "VCpuInfo": aws.add_type,
    "Location": aws.add_offering,
    "guestCpus": gcp.add_type,
    "resourceType": azure.add_sku,
}
"""By a field that only such an entry has."""
_LISTS = ("InstanceTypes", "InstanceTypeOfferings", "items", "machineTypes", "value")
_SUFFIXES = (".json", ".yaml", ".yml", ".csv", ".tsv", ".gz")


def load_catalog(paths: sources.Source | Iterable[sources.Source]) -> Catalog:
    """Read files, folders and standard input (`-`), or raise InputError.

    A later file outranks an earlier one, but a table never outranks a cloud's own description of a type.
    """
    catalog, from_tables = Catalog(), Catalog()
    for path, name in _files([paths] if isinstance(paths, str | PathLike) else paths):
        try:
            _read(b"".join(sources.text_of(path, lambda size: None)), name, catalog, from_tables)
        except Unreadable as error:
            raise InputError(printable(f"{name}: {error}")) from None
        except OSError as error:
            raise InputError(printable(f"{name}: {error.strerror or error}")) from None
    described = {name: each.over(from_tables.types.get(name)) for name, each in catalog.types.items()}
    locations = from_tables.locations | catalog.locations
    return Catalog(from_tables.types | described, locations, from_tables.rates, catalog.warnings + from_tables.warnings)


def _files(paths: Iterable[sources.Source]) -> Iterator[tuple[Path | None, str]]:
    for path, name in map(sources.locate, paths):
        if not (path and path.is_dir()):
            yield path, name
        elif found := sorted(each for each in path.glob("[!.]*") if each.suffix.lower() in _SUFFIXES):
            yield from ((each, str(each)) for each in found)
        else:
            raise InputError(printable(f"{name}: the folder has no JSON, YAML or CSV file"))


def _read(data: bytes, name: str, catalog: Catalog, from_tables: Catalog) -> None:
    if not data.strip():
        raise Unreadable("is empty; did the command that writes it fail?")
    if price_table.read(data, name, from_tables):
        return
    count = added = 0
    try:
        for document, _, _ in documents_of(iter([data])):
            for entry in _entries(msgspec.json.decode(bytes(document).decode(errors="replace"))):
                count += 1
                added += _add(entry, count, catalog)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Unreadable(str(error)) from None
    except Unreadable as error:
        raise (error if count else Unreadable(f"{error}; {_EXPECTED}")) from None
    if not added:
        raise Unreadable(f"lists no instance types; {_EXPECTED}")


def _entries(value: object) -> Iterator[object]:
    """Through the lists that hold them, also those of the clouds' REST APIs."""
    if isinstance(value, list):
        for each in value:
            yield from _entries(each)
    elif isinstance(value, dict) and (key := next((key for key in _LISTS if key in value), None)):
        yield from _entries(value[key])
    elif value is not None:
        yield value


def _add(entry: object, number: int, catalog: Catalog) -> bool:
    """False for an entry that is no machine."""
    fields = entry if isinstance(entry, dict) else {}
    subject = str(fields.get("InstanceType") or fields.get("name") or f"entry {number}")[:80]
    if not (reader := next((reader for key, reader in _READERS.items() if key in fields), None)):
        raise Unreadable(f"{subject} is not a whole instance type; {_EXPECTED}")
    if fields.get("resourceType", "virtualMachines") != "virtualMachines":
        return False
    if not LABEL_VALUE.fullmatch(subject):
        raise Unreadable(f"{subject!r} is not the name of an instance type")
    try:
        reader(without_nulls(fields), catalog)
    except ValueError as error:
        raise Unreadable(f"{subject}: {str(error).replace('`$.', '`')}") from None
    return True
