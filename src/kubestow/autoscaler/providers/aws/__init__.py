"""AWS: Auto Scaling groups, those of EKS managed node groups included, with Cluster Autoscaler's tags."""

from importlib.util import find_spec

from kubestow.api.errors import InputError

if not find_spec("boto3"):
    raise InputError("--cloud-provider=aws needs boto3: install kubestow[aws], or build the image with EXTRAS=aws")

from kubestow.autoscaler.providers.aws.provider import connect

__all__ = ["connect"]
