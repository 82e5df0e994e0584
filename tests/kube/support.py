import asyncio
from contextlib import asynccontextmanager

from kubestow.kube.client import Client
from kubestow.kube.login import log_in
from kubestow.kube.resources import Resource

CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")


def connect(cluster, user=None, **options):
    return Client(log_in(cluster.write_kubeconfig(user) if user else cluster.kubeconfig), **options)


def config_map(name, group, **data):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "labels": {"group": group}},
        "data": data,
    }


async def until(condition):
    async with asyncio.timeout(120):
        while not (result := condition()):
            await asyncio.sleep(0.01)
    return result


@asynccontextmanager
async def running(coroutine):
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(coroutine)
        yield task
        task.cancel()
