"""Offers devices to the kubelet. Subclass DevicePlugin, or configure HostDevices, and give it to a PluginRunner."""

from kubestow.agent.devices.config import CONFIDENTIAL_COMPUTING, DeviceSpec, EventLog, ResourceSpec, read_config
from kubestow.agent.devices.host import HostDevices
from kubestow.agent.devices.plugin import Allocation, Device, DeviceNode, DevicePlugin, Mount, Refused
from kubestow.agent.devices.runner import PluginMetrics, PluginRunner

__all__ = [
    "CONFIDENTIAL_COMPUTING",
    "Allocation",
    "Device",
    "DeviceNode",
    "DevicePlugin",
    "DeviceSpec",
    "EventLog",
    "HostDevices",
    "Mount",
    "PluginMetrics",
    "PluginRunner",
    "Refused",
    "ResourceSpec",
    "read_config",
]
