"""`kubestow extender`."""

import ipaddress
from functools import partial
from pathlib import Path
from typing import Any

import click

from kubestow.cli.binding_options import binding_options, read_binding_options
from kubestow.cli.flags import boolean_flag
from kubestow.cli.serving import Address, login_options, serving_options

FILE = click.Path(dir_okay=False, path_type=Path)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _url(host: str, port: int, secure: bool) -> str:
    host = "localhost" if host in ("", "0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"{'https' if secure else 'http'}://{host}:{port}"


@click.command()
@click.option(
    "--address",
    type=Address(),
    default="127.0.0.1:8888",
    show_default=True,
    help="Where kube-scheduler calls. Anything but loopback needs the three TLS files.",
)
@click.option("--tls-cert-file", type=FILE, help="The extender's certificate.")
@click.option("--tls-key-file", type=FILE, help="Its key.")
@click.option("--client-ca-file", type=FILE, help="Whoever has a certificate from this authority may bind pods.")
@boolean_flag("--print-config", help="Print the KubeSchedulerConfiguration for these flags, and exit.")
@binding_options
@login_options
@serving_options()
def extender(
    *,
    address: tuple[str, int] | None,
    tls_cert_file: Path | None,
    tls_key_file: Path | None,
    client_ca_file: Path | None,
    print_config: bool,
    kubeconfig: str | None,
    context: str | None,
    listen: tuple[str, int] | None,
    log_level: str,
    **options: Any,
) -> None:
    """Make kube-scheduler NUMA-aware, as its extender."""
    files = [each for each in (tls_cert_file, tls_key_file, client_ca_file) if each]
    if not address:
        raise click.UsageError("--address cannot be empty")
    if len(files) not in (0, 3) or not (files or _is_loopback(address[0])):
        raise click.UsageError(
            "the extender binds pods, so give it a loopback --address, "
            "or all of --tls-cert-file, --tls-key-file and --client-ca-file"
        )
    if print_config:
        import yaml

        from kubestow.scheduler.extender.configuration import configuration

        document = configuration(_url(*address, bool(files)), decisive=options["strategy"] == "pack")
        click.echo(yaml.safe_dump(document, sort_keys=False), nl=False)
        return
    flags, rules = read_binding_options(options)
    from kubestow.kube.login import log_in
    from kubestow.kube.service import serve
    from kubestow.scheduler.config import extender_handle
    from kubestow.scheduler.extender.server import mutual_tls, run

    role = partial(
        run,
        handle=extender_handle(flags),
        tls=mutual_tls(*files) if files else None,
        login=log_in(kubeconfig, context),
        rules=rules,
        address=address,
    )
    serve(role, listen=listen, log_level=log_level)
