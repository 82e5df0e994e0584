"""Puts the agent together. Its parts are coroutines that run side by side and report through the probes."""

import asyncio
from collections.abc import Iterable

from kubestow.kube.probes import Probes
from kubestow.kube.service import Role


async def run(probes: Probes, parts: Iterable[Role]) -> None:
    async with asyncio.TaskGroup() as tasks:
        for part in parts:
            tasks.create_task(part(probes))
