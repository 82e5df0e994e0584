"""Calls to a provider with no autoscaler around it, in a module that another process can import."""

import asyncio
import time

from kubestow.api.meta import convert
from kubestow.api.node import Node
from kubestow.autoscaler.provider import Busy, ProviderSettings, find_provider


def using(name, work, nodes=(), **settings):
    """Call `work(provider, groups)` with the groups by ID."""

    async def run():
        async with find_provider(name)(ProviderSettings(**settings)) as provider:
            deadline = time.monotonic() + 60
            while True:
                try:
                    groups = await provider.groups({each["metadata"]["name"]: convert(each, Node) for each in nodes})
                    break
                except Busy:
                    assert time.monotonic() < deadline
                    await asyncio.sleep(0.05)
            try:
                return await work(provider, {each.id: each for each in groups})
            except Busy as error:
                return error

    return asyncio.run(run())


async def listing(_, groups):
    return groups


async def groups_of_nodes(nodes, provider, _):
    return [await provider.group_of(convert(each, Node)) for each in nodes]
