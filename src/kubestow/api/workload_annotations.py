"""The annotations that are read of operators' workloads."""

JOB_SET_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
JOB_SET_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"
GROUP_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"
SUBGROUP_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology"
KEDA_PAUSED = "autoscaling.keda.sh/paused"
KEDA_PAUSED_REPLICAS = "autoscaling.keda.sh/paused-replicas"
KSERVE_MODE = "serving.kserve.io/deploymentMode"
KSERVE_STOP = "serving.kserve.io/stop"
ANNOTATIONS = (
    *(JOB_SET_EXCLUSIVE, JOB_SET_NODE_SELECTOR, GROUP_EXCLUSIVE, SUBGROUP_EXCLUSIVE),
    *(KEDA_PAUSED, KEDA_PAUSED_REPLICAS, KSERVE_MODE, KSERVE_STOP),
)
