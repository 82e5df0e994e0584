"""AWS: Auto Scaling groups, those of EKS managed node groups included, with Cluster Autoscaler's tags."""

from kubestow.autoscaler.providers.aws.provider import connect

__all__ = ["connect"]
