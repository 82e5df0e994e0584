"""A stand-in device plugin, which shares nothing with the product's."""

import threading

import grpc

from tests.lab import wire

api = wire.messages(
    Empty="",
    Register="1 version string, 2 endpoint string, 3 resource_name string",
    NumaNode="1 id int64",
    Topology="1 nodes NumaNode[]",
    Device="1 id string, 2 health string, 3 topology Topology",
    Devices="1 devices Device[]",
    Wanted="1 ids string[]",
    Allocate="1 containers Wanted[]",
    Granted="1 envs map",
    Allocation="1 containers Granted[]",
)


class DevicePlugin:
    """Offers `devices`: NUMA nodes by device ID, each an integer, a list, or None. Containers get LAB_DEVICES."""

    def __init__(self, kubelet, resource, devices):
        self.resource, self.devices, self.unhealthy = resource, dict(devices), set()
        self._kubelet, self._server = kubelet, None
        self._changed = threading.Condition()

    @property
    def running(self):
        return self._server is not None

    def start(self):
        """Serve and register, and wait until the Node shows the devices."""
        self.stop()
        self._wait_until_shown(0)  # Or an old count could pass for the new one.
        self._register()
        self._wait_until_shown(len(self.devices.keys() - self.unhealthy))
        return self

    def _register(self):
        folder = self._kubelet.path("/var/lib/kubelet/device-plugins")
        endpoint = f"lab-{self._kubelet.plugins.index(self)}.sock"
        methods = {
            "GetDevicePluginOptions": wire.method(lambda *_: None, api.Empty),
            "ListAndWatch": wire.method(self._watch, api.Empty, stream=True),
            "Allocate": wire.method(self._allocate, api.Allocate),
        }
        self._server = wire.serve(folder / endpoint, {"v1beta1.DevicePlugin": methods})
        request = api.Register(version="v1beta1", endpoint=endpoint, resource_name=self.resource)
        with grpc.insecure_channel(f"unix:{folder}/kubelet.sock", [("grpc.default_authority", "localhost")]) as channel:
            call = channel.unary_unary("/v1beta1.Registration/Register")
            call(request.SerializeToString(), timeout=120, wait_for_ready=True)

    def stop(self):
        if self._server:
            self._server.stop(0).wait()
            self._server = None

    def set_health(self, device, healthy):
        """Report a change, and wait until the Node shows it."""
        with self._changed:
            (self.unhealthy.discard if healthy else self.unhealthy.add)(device)
            self._changed.notify_all()
        self._wait_until_shown(len(self.devices.keys() - self.unhealthy))

    def _wait_until_shown(self, healthy):
        def shown():
            return self._kubelet.node()["status"]["allocatable"].get(self.resource, "0") == str(healthy)

        self._kubelet.process.wait_for(shown, f"{healthy} of {self.resource}")

    def _watch(self, _, context):
        def wake():
            with self._changed:
                self._changed.notify_all()

        context.add_callback(wake)
        while context.is_active():
            with self._changed:
                sent = set(self.unhealthy)
            yield api.Devices(devices=[self._describe(device, device not in sent) for device in self.devices])
            with self._changed:
                while context.is_active() and self.unhealthy == sent:
                    self._changed.wait()

    def _describe(self, device, healthy):
        where = self.devices[device]
        nodes = [where] if isinstance(where, int) else where
        topology = {"nodes": [{"id": node} for node in nodes]} if nodes else None
        return api.Device(id=device, health="Healthy" if healthy else "Unhealthy", topology=topology)

    def _allocate(self, request, _):
        return api.Allocation(containers=[{"envs": {"LAB_DEVICES": ",".join(each.ids)}} for each in request.containers])
