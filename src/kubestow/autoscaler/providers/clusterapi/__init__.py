"""Cluster API: MachineDeployments, MachineSets and MachinePools with Cluster Autoscaler's annotations."""

from kubestow.autoscaler.providers.clusterapi.provider import connect

__all__ = ["connect"]
