"""Warnings about fields that decoding drops: unknown or misspelt ones, and in-tree disks, which are not modelled."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec import Raw

from kubestow.api.eksctl import CLUSTER_CONFIG
from kubestow.api.karpenter import NODE_POOL
from kubestow.api.kind import Kind
from kubestow.api.kinds import BY_NAME
from kubestow.api.meta import Object

# The fields of each type up to Kubernetes 1.37. `field:Type` is looked into, and so are the items of `field:[Type`.
_TEMPLATE = "template:Template selector:Selector"
_SPECS = {
    "Pod": """activeDeadlineSeconds affinity:Affinity automountServiceAccountToken containers:[Container dnsConfig
        dnsPolicy enableServiceLinks ephemeralContainers hostAliases hostIPC hostNetwork hostPID hostUsers hostname
        hostnameOverride imagePullSecrets initContainers:[Container nodeName nodeSelector os overhead preemptionPolicy
        priority priorityClassName readinessGates resourceClaims:[Claim resources:Resources restartPolicy
        runtimeClassName schedulerName schedulingGates schedulingGroup securityContext serviceAccount
        serviceAccountName workloadRef
        setHostnameAsFQDN shareProcessNamespace subdomain terminationGracePeriodSeconds tolerations:[Toleration
        topologySpreadConstraints:[Spread volumes:[Volume evictionResponders""",
    "Deployment": f"""{_TEMPLATE} replicas minReadySeconds paused progressDeadlineSeconds revisionHistoryLimit
        strategy:Strategy""",
    "ReplicaSet": f"{_TEMPLATE} replicas minReadySeconds",
    "ReplicationController": "template:Template selector replicas minReadySeconds",
    "StatefulSet": f"""{_TEMPLATE} replicas minReadySeconds ordinals persistentVolumeClaimRetentionPolicy
        podManagementPolicy revisionHistoryLimit serviceName updateStrategy:Strategy
        volumeClaimTemplates:[PersistentVolumeClaim""",
    "DaemonSet": f"{_TEMPLATE} minReadySeconds revisionHistoryLimit updateStrategy:Strategy",
    "Job": f"""{_TEMPLATE} activeDeadlineSeconds backoffLimit backoffLimitPerIndex completionMode completions managedBy
        manualSelector maxFailedIndexes parallelism podFailurePolicy podReplacementPolicy successPolicy suspend
        scheduling ttlSecondsAfterFinished""",
    "CronJob": """jobTemplate:JobTemplate concurrencyPolicy failedJobsHistoryLimit schedule startingDeadlineSeconds
        successfulJobsHistoryLimit suspend timeZone""",
    "PersistentVolume": """accessModes azureFile capacity cephfs claimRef csi fc flexVolume flocker glusterfs hostPath
        iscsi local mountOptions nfs nodeAffinity persistentVolumeReclaimPolicy photonPersistentDisk quobyte rbd scaleIO
        storageClassName storageos volumeAttributesClassName volumeMode""",
    "NodeGroup": """minSize maxSize hourlyCost priority nodeSelector template:NodeTemplate providerGroup scaleUp
        scaleDown repack instanceTypes zones capacityTypes kubelet""",
}
ALWAYS_CHECKED = frozenset(BY_NAME[name] for name in _SPECS)
"""Stored objects too: a newer server's fields in these may bear on placement."""
_SPECS |= {
    "Node": "configSource externalID podCIDR podCIDRs podPreemptionPolicy providerID taints:[Taint unschedulable",
    "PersistentVolumeClaim": """accessModes dataSource dataSourceRef resources:Resources selector:Selector
        storageClassName volumeAttributesClassName volumeMode volumeName""",
    "PodDisruptionBudget": "maxUnavailable minAvailable selector:Selector unhealthyPodEvictionPolicy",
    "ResourceQuota": "hard scopeSelector scopes",
    "LimitRange": "limits:[Limit",
    "ResourceClaim": "devices:Devices",
    "ResourceClaimTemplate": "metadata:Meta spec:ResourceClaimSpec",
}
_SUB_REQUEST = """name adminAccess allocationMode capacity count derivedAttributes deviceClassName selectors
    tolerations:[Toleration"""
_REQUIRED, _PREFERRED = (f"{how}DuringSchedulingIgnoredDuringExecution" for how in ("required", "preferred"))
_TYPES = {
    **{kind: f"apiVersion kind metadata:Meta spec:{kind}Spec status" for kind in _SPECS},
    **{f"{kind}Spec": fields for kind, fields in _SPECS.items()},
    "Meta": """annotations creationTimestamp deletionGracePeriodSeconds deletionTimestamp finalizers generateName
        generation labels managedFields name namespace ownerReferences resourceVersion selfLink uid""",
    "Template": "metadata:Meta spec:PodSpec",
    "JobTemplate": "metadata:Meta spec:JobSpec",
    "Strategy": "type rollingUpdate:RollingUpdate",
    "RollingUpdate": "maxSurge maxUnavailable partition",
    "NodeTemplate": "node:Node topology:Topology resourceSlices csiNode",
    "Topology": "apiVersion kind metadata:Meta attributes topologyPolicies zones",
    "Taint": "effect key timeAdded value",
    "PriorityClass": "apiVersion kind metadata:Meta description globalDefault preemptionPolicy value",
    "Limit": "default defaultRequest max maxLimitRequestRatio min type",
    "Devices": "config constraints requests:[Request",
    "Request": f"{_SUB_REQUEST} exactly:SubRequest firstAvailable:[SubRequest",
    "SubRequest": _SUB_REQUEST,
    "Container": """args command env envFrom image imagePullPolicy lifecycle livenessProbe name ports:[Port
        readinessProbe resizePolicy resources:Resources restartPolicy restartPolicyRules securityContext startupProbe
        stdin stdinOnce terminationMessagePath terminationMessagePolicy tty volumeDevices volumeMounts:[Mount
        workingDir""",
    "Mount": "mountPath mountPropagation name readOnly recursiveReadOnly subPath subPathExpr",
    "Resources": "claims limits requests",
    "Port": "containerPort hostIP hostPort name protocol",
    "Claim": "name resourceClaimName resourceClaimTemplateName",
    "Toleration": "effect key operator tolerationSeconds value",
    "Spread": """labelSelector:Selector matchLabelKeys maxSkew minDomains nodeAffinityPolicy nodeTaintsPolicy
        topologyKey whenUnsatisfiable""",
    "Selector": "matchExpressions:[Requirement matchLabels",
    "Requirement": "key operator values",
    "Affinity": "nodeAffinity:NodeAffinity podAffinity:PodAffinity podAntiAffinity:PodAffinity",
    "NodeAffinity": f"{_REQUIRED}:NodeSelector {_PREFERRED}:[PreferredNodeTerm",
    "NodeSelector": "nodeSelectorTerms:[NodeTerm",
    "NodeTerm": "matchExpressions:[Requirement matchFields:[Requirement",
    "PreferredNodeTerm": "preference:NodeTerm weight",
    "PodAffinity": f"{_REQUIRED}:[PodTerm {_PREFERRED}:[PreferredPodTerm",
    "PodTerm": """labelSelector:Selector matchLabelKeys mismatchLabelKeys namespaceSelector:Selector namespaces
        topologyKey""",
    "PreferredPodTerm": "podAffinityTerm:PodTerm weight",
    "Volume": """azureFile cephfs configMap csi downwardAPI emptyDir ephemeral fc flexVolume flocker gitRepo glusterfs
        hostPath image name nfs persistentVolumeClaim photonPersistentDisk projected quobyte scaleIO secret
        storageos""",
    # Karpenter 1.14, and eksctl as of 2026-08.
    "NodePool": "apiVersion kind metadata:Meta spec:NodePoolSpec status",
    "NodePoolSpec": "disruption limits replicas template:ClaimTemplate weight",
    "ClaimTemplate": "metadata:Meta spec:ClaimSpec",
    "ClaimSpec": """expireAfter kubelet nodeClassRef requirements:[PoolRequirement resources startupTaints:[Taint
        taints:[Taint terminationGracePeriod""",
    "PoolRequirement": "key minValues operator values",
    "ClusterConfig": """accessConfig addons addonsConfig apiVersion autoModeConfig availabilityZones capabilities
        cloudWatch controlPlaneScalingConfig fargateProfiles gitops iam iamIdentityMappings identityProviders karpenter
        kind kubeAPIServerConfig kubeControllerManagerConfig kubeSchedulerConfig kubernetesNetworkConfig localZones
        managedNodeGroups:[EksctlGroup metadata nodeGroups:[EksctlGroup outpost privateCluster remoteNetworkConfig
        secretsEncryption upgradePolicy vpc zonalShiftConfig""",
    "EksctlGroup": """additionalVolumes ami amiFamily asgMetricsCollection asgSuspendProcesses availabilityZones
        bottlerocket capacityReservation classicLoadBalancerNames clusterDNS containerRuntime cpuCredits desiredCapacity
        disableIMDSv1 disablePodIMDS ebsOptimized efaEnabled enableDetailedMonitoring enclaveEnabled iam
        instanceMarketOptions instanceName instancePrefix instanceSelector instanceType instanceTypes
        instancesDistribution kubeletExtraConfig labels launchTemplate localZones maxInstanceLifetime maxPodsPerNode
        maxSize minSize name nodeRepairConfig outpostARN overrideBootstrapCommand placement preBootstrapCommands
        privateNetworking propagateASGTags releaseVersion securityGroups spot ssh subnets tags taints targetGroupARNs
        updateConfig volumeEncrypted volumeIOPS volumeKmsKeyID volumeName volumeSize volumeThroughput volumeType""",
}
# Left out of the types above, so that they are found as unknown fields are.
_DISKS = {
    "awsElasticBlockStore",
    "azureDisk",
    "cinder",
    "gcePersistentDisk",
    "iscsi",
    "portworxVolume",
    "rbd",
    "vsphereVolume",
}
# Left out too: fields behind alpha gates that bear on placement, with what is missed.
_NOT_MODELLED = {
    ("Mount", "bindMountOptions"): "the pod also needs a node that declares VolumeBindMountOptions",
}

_AROUND_PODS = {"Template", "JobTemplate", "Meta", "Container", "Resources", "Affinity"}.union(
    *((kind.name, f"{kind.name}Spec") for kind in ALWAYS_CHECKED if kind.namespaced)
)

CHECKED_KINDS = frozenset(BY_NAME[name] for name in (*_SPECS, "PriorityClass")) | {NODE_POOL, CLUSTER_CONFIG}
"""The kinds whose schema is above. Of any other workload kind, the pod templates are checked."""


def in_object(kind: Kind[Object], data: Raw) -> list[str]:
    """For an object of the CHECKED_KINDS that has already been decoded."""
    try:
        _strict_decoder(kind.name)(data)
    except (msgspec.ValidationError, UnicodeError):
        return list(_walk(_parsed(data), kind.name, ""))
    return []


def in_templates(paths: Iterable[str], data: Raw) -> list[str]:
    """For the pod templates at these paths of a workload."""
    workload = _parsed(data)
    return [warning for path in paths for warning in _walk(_at(workload, path), "Template", f".{path}")]


def _parsed(data: Raw) -> Any:
    return msgspec.json.decode(bytes(data).decode(errors="replace"))


def _at(value: Any, path: str) -> Any:
    try:
        for step in re.findall(r"[^.\[\]]+", path):
            value = value[int(step) if isinstance(value, list) else step]
    except (LookupError, TypeError):
        return None  # a template that the adapter has made up
    return value


@cache
def _fields(type_name: str) -> dict[str, str]:
    return {name: inner for name, _, inner in (field.partition(":") for field in _TYPES[type_name].split())}


@cache
def _strict_decoder(kind: str) -> Callable[[Raw], object]:
    return msgspec.json.Decoder(_strict_type(kind)).decode


@cache
def _strict_type(name: str) -> Any:
    """A type that msgspec can check many times faster than `_walk` does."""
    if not name:
        return Raw
    if name.startswith("["):
        return list[_strict_type(name[1:])]  # type: ignore[misc]
    fields = [(field, _strict_type(inner), None) for field, inner in _fields(name).items()]
    return msgspec.defstruct(name, fields, forbid_unknown_fields=True, gc=False)


def _walk(value: object, type_name: str, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _walk(item, type_name, f"{path}[{index}]")
    elif isinstance(value, dict):
        fields = _fields(type_name)
        for name, inner in value.items():
            if fields.get(name):
                yield from _walk(inner, fields[name].lstrip("["), f"{path}.{name}")
            elif name in fields or inner is None:
                continue
            elif missed := _NOT_MODELLED.get((type_name, name)):
                yield f"{name} is not modelled: {missed}"
            elif name in _DISKS:
                yield f"in-tree {name} volumes are not modelled: their attach limits and conflicts are not checked"
            else:
                yield f"unknown field {f'{path}.{name}'[1:]} is ignored{_suggestion(name, type_name)}"


def _suggestion(name: str, type_name: str) -> str:
    from difflib import get_close_matches

    homes = {"PodSpec": "the pod's spec", "Container": "a container", "Resources": "resources"}
    for home, words in homes.items() if type_name in _AROUND_PODS else ():
        if name in _fields(home):
            return f"; it belongs in {words}"
    close = get_close_matches(name[:100], _fields(type_name), n=1)
    return f"; did you mean {close[0]}?" if close else ""
