"""`kubestow agent`."""

import re
import socket
from functools import partial
from pathlib import Path

import click

from kubestow.cli.flags import Seconds, boolean_flag
from kubestow.cli.serving import login_options, serving_options

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def _node_name(ctx: click.Context, param: click.Parameter, value: str | None) -> str:
    if value and not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", value):
        raise click.BadParameter(f"{value!r} cannot be the name of a Node")
    return value or socket.gethostname().lower()


def _zone_types(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [value.partition("=") for value in values]
    if not all(resource and kind for resource, _, kind in pairs):
        raise click.BadParameter("write RESOURCE=TYPE, such as nvidia.com/gpu=GPU")
    return {resource: kind for resource, _, kind in pairs}


def _socket(ctx: click.Context, param: click.Parameter, value: str | None) -> Path | None:
    if value and not value.removeprefix("unix://").startswith("/"):
        raise click.BadParameter("write a socket's absolute path, with or without unix://")
    return Path(value.removeprefix("unix://")) if value else None


@click.command()
@boolean_flag("--devices", default=True, help="Offer devices, as a device plugin.")
@boolean_flag("--dra", help="Offer them by DRA instead, as the driver devices.kubestow.io.")
@click.option(
    "--cdi-dir", type=FOLDER, default="/var/run/cdi", show_default=True, help="For --dra: the runtime's CDI files."
)
@boolean_flag("--cc-devices", default=True, help="Offer the vTPM, TDX and SEV-SNP devices.")
@click.option("--device-config", type=FILE, help="A DeviceConfig with more devices to offer.")
@boolean_flag("--topology", default=True, help="Publish the node's topology.")
@click.option(
    "--publish",
    type=click.Choice(["katalyst", "crane"]),
    multiple=True,
    help="Also publish that project's kind of object. Repeatable.",
)
@click.option("--skip-device", metavar="RESOURCE", multiple=True, help="Leave it out of the topology. Repeatable.")
@click.option(
    "--zone-type",
    metavar="RESOURCE=TYPE",
    multiple=True,
    callback=_zone_types,
    help="For Katalyst: give each such device a zone. Repeatable. Common GPUs are known.",
)
@click.option(
    "--sibling-distance",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="For Katalyst: the nearest NUMA nodes are siblings if they are within this distance.",
)
@click.option(
    "--takeover-after",
    type=Seconds(),
    default="150s",
    show_default=True,
    help="How long after another exporter's last write the agent takes an object over.",
)
@click.option(
    "--node-name",
    envvar="NODE_NAME",
    callback=_node_name,
    metavar="NAME",
    help="Default: $NODE_NAME, or the host's name.",
)
@click.option("-n", "--namespace", metavar="NAME", help="Where the Lease goes. Default: the pod's or the context's.")
@click.option("--sysfs", type=FOLDER, default="/sys", show_default=True, help="The host's sys folder.")
@click.option("--kubelet-dir", type=FOLDER, default="/var/lib/kubelet", show_default=True, help="The kubelet's root.")
@click.option("--device-plugin-dir", type=FOLDER, help="Default: device-plugins in the kubelet's root.")
@click.option(
    "--pod-resources-socket",
    type=FILE,
    multiple=True,
    help="Repeatable; the first that answers is used. Default: the one in the kubelet's root.",
)
@click.option("--kubelet-config", type=FILE, help="The kubelet's file, for when /configz does not answer.")
@click.option("--kubelet-config-dir", type=FOLDER, help="The kubelet's drop-ins, likewise.")
@boolean_flag("--enforce-cpu-policy", help="Set containers' cpusets by their pods' CPU policies.")
@boolean_flag("--undo-cpu-policy", help="Give every container all CPUs back, and exit.")
@click.option(
    "--runtime-endpoint", callback=_socket, metavar="SOCKET", help="For these two: the kubelet's container runtime."
)
@click.option(
    "--nri-socket",
    callback=_socket,
    default="/var/run/nri/nri.sock",
    show_default=True,
    metavar="SOCKET",
    help="That runtime's NRI, which is used if it is there. Empty for never.",
)
@click.option(
    "--default-cpu-policy",
    type=click.Choice(["none", "exclusive", "numa", "immovable"]),
    help="For pods that name none.  [default: none]",
)
@click.option(
    "--state-dir", type=FOLDER, default="/var/lib/kubestow", show_default=True, help="Where CPU assignments are kept."
)
@login_options
@serving_options(log_level="warn")
def agent(
    *,
    devices: bool,
    dra: bool,
    cdi_dir: Path,
    cc_devices: bool,
    device_config: Path | None,
    topology: bool,
    publish: tuple[str, ...],
    skip_device: tuple[str, ...],
    zone_type: dict[str, str],
    sibling_distance: int,
    takeover_after: int,
    node_name: str,
    namespace: str | None,
    sysfs: Path,
    kubelet_dir: Path,
    device_plugin_dir: Path | None,
    pod_resources_socket: tuple[Path, ...],
    kubelet_config: Path | None,
    kubelet_config_dir: Path | None,
    enforce_cpu_policy: bool,
    undo_cpu_policy: bool,
    runtime_endpoint: Path | None,
    nri_socket: Path | None,
    default_cpu_policy: str | None,
    state_dir: Path,
    kubeconfig: str | None,
    context: str | None,
    listen: tuple[str, int] | None,
    log_level: str,
) -> None:
    """Offer this node's devices to the kubelet, and publish its topology.

    Runs on every node, as a DaemonSet.
    """
    from kubestow.agent import main
    from kubestow.agent.devices import CONFIDENTIAL_COMPUTING, read_config
    from kubestow.agent.settings import ClusterAccess, Export, Host
    from kubestow.agent.topology.pod_resources import ENDPOINT
    from kubestow.kube.service import Role, serve

    if (device_config and not devices) or (publish and not topology):
        flags = "--publish and --no-topology" if publish and not topology else "--device-config and --no-devices"
        raise click.UsageError(f"{flags} contradict each other")
    if enforce_cpu_policy and undo_cpu_policy:
        raise click.UsageError("--enforce-cpu-policy and --undo-cpu-policy contradict each other")
    if (enforce_cpu_policy or undo_cpu_policy) and not runtime_endpoint:
        raise click.UsageError("name the container runtime's socket with --runtime-endpoint")
    if (runtime_endpoint or default_cpu_policy) and not (enforce_cpu_policy or undo_cpu_policy):
        raise click.UsageError("--runtime-endpoint and --default-cpu-policy do nothing without --enforce-cpu-policy")
    built_in = CONFIDENTIAL_COMPUTING if devices and cc_devices else ()
    resources = {each.name: each for each in (*built_in, *(read_config(device_config) if device_config else ()))}
    if dra and not resources:
        raise click.UsageError("--dra has no devices to offer")
    if not (resources or topology or runtime_endpoint):
        raise click.UsageError("with no devices and no topology there is nothing to do")
    host = Host(
        sysfs=sysfs,
        kubelet=kubelet_dir,
        plugins=device_plugin_dir or kubelet_dir / "device-plugins",
        endpoints=pod_resources_socket or [kubelet_dir / ENDPOINT],
        kubelet_config=kubelet_config,
        kubelet_drop_ins=kubelet_config_dir,
    )
    cluster = ClusterAccess(kubeconfig, context, node_name, namespace)
    # Each part is imported only if it runs, since the agent takes its memory on every node.
    parts: list[Role] = []
    if dra:
        from kubestow.agent.dra import role as driver

        if device_config:
            driver.check(resources.values(), device_config)
        parts.append(partial(driver.offer, host=host, cluster=cluster, resources=list(resources.values()), cdi=cdi_dir))
    elif resources:
        from kubestow.agent.devices.role import offer

        parts.append(partial(offer, host=host, resources=list(resources.values())))
    if topology:
        from kubestow.agent.topology.role import publish as publish_topology

        export = Export(["nrt", *sorted(set(publish))], skip_device, zone_type, sibling_distance, takeover_after)
        parts.append(partial(publish_topology, host=host, cluster=cluster, export=export, alone=not resources))
    if runtime_endpoint:
        from kubestow.agent.enforcement import role as enforcement
        from kubestow.api.crane import Policy

        settings = enforcement.Enforcement(
            runtime_endpoint, state_dir, Policy(default_cpu_policy or "none"), nri_socket
        )
        if undo_cpu_policy:
            click.echo(enforcement.undo(host, settings))
            return
        parts.append(partial(enforcement.enforce, host=host, cluster=cluster, settings=settings))
    serve(partial(main.run, parts=parts), listen=listen, log_level=log_level)
