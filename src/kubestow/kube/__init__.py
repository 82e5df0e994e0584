"""Objects from and to the API server, and what every long-running role needs around that.

The node agent runs on these modules, so they import neither NumPy nor the engine. A role is put together like this:

    async def main(probes: Probes) -> None:
        async with Client(log_in(kubeconfig, context)) as client, asyncio.TaskGroup() as tasks:
            pods = Informer(client, PODS, decoder(Pod), on_change=lambda old, new: ...)
            events = Recorder(client, "kubestow-example")
            probes.ready_when("pods", lambda: pods.in_sync)
            tasks.create_task(pods.run())
            tasks.create_task(events.run())
            await Election(client, "kubestow-example", client.namespace).run(work)

    serve(main, listen=listen, log_level=log_level)
"""
