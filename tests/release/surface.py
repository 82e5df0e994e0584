"""Measures the surface of the installed kubestow, as JSON values.

To add a release, copy the last release's folder, add its new commands, Python names, live words, inputs, programs
and stored objects, and run `python -m tests.release.surface FOLDER` in a checkout of that release. Older folders never
change.
"""

import ast
import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import pkgutil
import re
import sys
import tempfile
from pathlib import Path
from unittest import mock

import click
import msgspec
import yaml
from click.testing import CliRunner
from prometheus_client import REGISTRY

import kubestow
from kubestow.agent.devices import PluginMetrics
from kubestow.agent.devices.config import DeviceConfig
from kubestow.autoscaler import provider
from kubestow.autoscaler.settings import AutoscalerSettings
from kubestow.cli import COMMANDS, main
from kubestow.kube.probes import Probes
from kubestow.manifests.registry import Registry
from kubestow.scheduler.extender.server import application
from tests.cli.parsing import parsed
from tests.lab import Hardware

SOURCE = Path(kubestow.__file__).parent
CHART = SOURCE.parents[1] / "deploy" / "chart"
VALUES = ["false", "0", "90", "0.5", "1m30s", "1:2", "a:1:2", "a=b", ":80", "unix:///a", "2026-01-01T12:00:00Z"]
MAPS = {"numa", "scores", "rejected", "certainties", "zones", "groups", "cpuZones", "cpusDecidedBy"}
"""JSON objects whose keys are names from the input."""


def plain(value):
    return json.loads(msgspec.json.encode(value, enc_hook=str))


def flags(folder):
    """For each spelling: its default, and what each command line that it accepts means."""
    # A flag that is not given leaves the default to the field that it sets.
    fallback = (
        defaults_of(kubestow.ScalingOptions) | defaults_of(provider.GroupOptions) | defaults_of(AutoscalerSettings)
    )
    found = {}
    with mock.patch("socket.gethostname", return_value="host"), mock.patch.dict("os.environ", NODE_NAME=""):
        for name in COMMANDS:
            defaults = parsed(name)
            for each in main.get_command(None, name).params:
                default = fallback.get(each.name) if defaults.get(each.name) is None else plain(defaults[each.name])
                facts = {"default": default, "required": each.required, "repeatable": each.multiple}
                facts |= {"envvar": each.envvar} if each.envvar else {}
                if isinstance(each, click.Argument):
                    found[f"{name} ARGUMENT"] = facts | {"count": each.nargs}
                    continue
                for flag in each.opts + each.secondary_opts:
                    found[f"{name} {flag}"] = facts | {"means": dict(_meanings(name, each, flag))}
    return found


def _meanings(command, option, flag):
    if option.type.name == "boolean":
        lines = [flag, *(f"{flag}{between}{value}" for between in "= " for value in ("true", "false"))]
    elif (option.type is click.STRING or isinstance(option.type, click.Path)) and not option.callback:
        lines = [f"{flag} /"] if option.type is click.STRING or option.type.dir_okay else [f"{flag} a"]
    else:
        lines = [f"{flag} {value}" for value in getattr(option.type, "choices", VALUES)]
    for line in lines if option.expose_value else ():  # -f becomes a PATH before it is parsed
        with contextlib.suppress(click.UsageError):
            yield line, plain(parsed(command, *line.split())[option.name])


def defaults_of(kind):
    fields = dataclasses.fields(kind)
    return {each.name: plain(each.default) for each in fields if each.default is not dataclasses.MISSING}


def json_keys(folder):
    """For each line of `commands.txt`: the exit status, and the path and type of every value in the output."""
    found = {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(folder):
        Hardware.uniform(2, cores=2).write(Path(scratch))
        sysfs = next(Path(scratch).rglob("devices/system")).parents[1]
        for line in lines_of(folder / "commands.txt"):
            arguments = [str(sysfs) if each == "SYSFS" else each for each in line.split()]
            result = CliRunner().invoke(main, [*arguments, "-o", "json"], catch_exceptions=False)
            assert result.stdout, f"{line}: {result.stderr}"
            found[line] = {"status": result.exit_code, "keys": sorted(set(_typed_paths(json.loads(result.stdout))))}
    return found


def _typed_paths(value, path="", is_map=False):
    yield f"{path or '.'} {'number' if type(value) in (int, float) else type(value).__name__}"
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _typed_paths(each, f"{path}.{'*' if is_map else key}", is_map or key in MAPS)
    elif isinstance(value, list):
        for each in value:
            yield from _typed_paths(each, f"{path}[]")


def routes(folder):
    (probes := Probes()).page("{name}", dict)
    paths = [
        path for path in ("/health", "/healthz", "/metrics", "/readyz", "/{name}") if probes.get(path).status != 404
    ]
    extender = application(mock.Mock(), mock.Mock()).router.routes()
    return {
        "probes": [f"{method} {path}" for method in ("GET", "HEAD") for path in paths],
        "extender": sorted(f"{route.method} {route.resource.canonical}" for route in extender),
    }


def metrics(folder):
    for module in pkgutil.walk_packages(kubestow.__path__, "kubestow."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    collectors = [*REGISTRY._collector_to_names, *vars(PluginMetrics()).values()]
    return {
        each._name: {"type": each._type, "labels": " ".join(sorted(each._labelnames))}
        for each in collectors
        if getattr(each, "_name", "").startswith(("kubestow_", "cc_device_plugin_"))
    }


def chart(folder):
    schema = json.loads((CHART / "values.schema.json").read_text())
    return {"defaults": yaml.safe_load((CHART / "values.yaml").read_text()), "schema": sorted(_properties(schema))}


def _properties(schema, path=""):
    for key, each in schema.items():
        if key == "enum":
            yield from (f"{path}={value}" for value in each)
        elif isinstance(each, dict):
            yield f"{path}/{key}"
            yield from _properties(each, f"{path}/{key}")


def provider_fields(folder):
    kinds = {name: getattr(provider, name) for name in provider.__all__}
    return {
        name: {"fields": [each.name for each in dataclasses.fields(kind)], "defaults": defaults_of(kind)}
        for name, kind in kinds.items()
        if dataclasses.is_dataclass(kind)
    }


def stored_fields(folder):
    """The versions of each kind that are read, and the fields that are kept."""
    structs = {f"{kind.group}/{name}": kind.struct for (_, name), (kind, _) in Registry().by_api_version.items()}
    structs["kubestow.io/DeviceConfig"] = DeviceConfig
    found = {name: sorted(_fields(msgspec.inspect.type_info(struct))) for name, struct in structs.items()}
    return found | {"versions": sorted(map(" ".join, Registry().by_api_version))}


def _fields(info, path=""):
    if isinstance(info, msgspec.inspect.StructType):
        for field in info.fields:
            yield (inner := f"{path}.{field.encode_name}")
            # Listed once for a Pod, and not again in every template.
            if not (path and field.encode_name in ("metadata", "containers", "initContainers", "affinity")) or (
                path == ".spec"
            ):
                yield from _fields(field.type, inner)
    else:
        parts = [getattr(info, name, None) for name in ("type", "item_type", "value_type")]
        for part in filter(None, [*parts, *getattr(info, "types", ())]):
            yield from _fields(part, path)


def program_output(folder):
    """The first word of each line: the rest has messages, which may be reworded."""
    found = {}
    for program in sorted(folder.glob("programs/*.txt")):
        with contextlib.chdir(folder / "inputs"), contextlib.redirect_stdout(io.StringIO()) as output:
            exec(program.read_text(), {"__name__": "__main__"})
        found[program.stem] = [line.partition(" ")[0] for line in output.getvalue().splitlines()]
    return found


MEASURES = [flags, json_keys, routes, metrics, chart, provider_fields, stored_fields, program_output]


def broken_python_names(folder):
    """`python_names.txt` has statements, and under them indented names and calls as the manual writes them."""
    names = {}
    with contextlib.chdir(folder / "inputs"):
        for line in lines_of(folder / "python_names.txt"):
            try:
                if not line.startswith(" "):
                    exec(line, names)
                    continue
                owner, _, members = line.strip().partition(": ")
                owner = eval(owner, names)
            except (ImportError, AttributeError, NameError, TypeError) as error:
                yield f"{line}: {error}"
                continue
            for member, call, arguments in re.findall(r"(\w+)(\((.*?)\))?", members):
                if not hasattr(owner, member) or (call and not _takes(getattr(owner, member), arguments)):
                    yield f"{line.partition(':')[0].strip()}.{member}{call}"


def _takes(function, arguments):
    """`a=` is a keyword argument, `a` a positional one of that name, and `_` one that the manual does not name."""
    words = arguments.replace(",", " ").split()
    positional, signature = [each for each in words if "=" not in each], inspect.signature(function)
    try:
        signature.bind(*positional, **{each[:-1]: None for each in words if "=" in each})
    except TypeError:
        return False
    return all(given in ("_", name) for given, name in zip(positional, signature.parameters, strict=False))


def source_words(package):
    """The strings and field names in a package's source."""
    nodes = [node for file in (SOURCE / package).rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    fields = {node.target.id for node in nodes if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)}
    return fields | {node.value for node in nodes if isinstance(node, ast.Constant)}


def lines_of(file):
    return [line for line in file.read_text().splitlines() if line and not line.startswith("#")]


def record(folder):
    assert not (broken := list(broken_python_names(folder))), broken
    for measure in MEASURES:
        entries = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in measure(folder).items())
        (folder / f"{measure.__name__}.json").write_text(f"{{\n{entries}\n}}\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
