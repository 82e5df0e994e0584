"""A role with nothing but what all roles share. It behaves as its argument says."""

import asyncio
import logging

import click

from kubestow.api.errors import InputError
from kubestow.cli.serving import serving_options
from kubestow.kube import service

log = logging.getLogger("kubestow.example")


async def behave(behaviour, probes):
    probes.ready_when("work", lambda: True)
    probes.page("status", lambda: {"waiting": 2})
    log.info("Started", extra={"name_of_pod": "a\nb"})
    if behaviour == "bad-input":
        raise InputError("no such group")
    if behaviour == "crash":
        raise KeyError("oops")
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.sleep(3600 if behaviour == "hang" else 0.01)
        log.info("Cleaned up")


@click.command()
@click.argument("behaviour")
@serving_options()
def main(behaviour, listen, log_level):
    async def role(probes):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(behave(behaviour, probes))

    if behaviour == "hang":
        service.STOP_SECONDS = 0.1
    try:
        service.serve(role, listen=listen, log_level=log_level)
    except InputError as error:
        raise click.UsageError(str(error)) from None


main()
