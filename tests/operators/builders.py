"""Operators' workloads as plain values."""

from collections import Counter

from kubestow.manifests import from_objects
from tests.manifests.builders import running


def custom(api_version, kind, name="w", meta=None, status=None, **spec):
    found = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **(meta or {})}, "spec": spec}
    return found | ({"status": status} if status else {})


def template(gpus=8, annotations=None, labels=None, container="main", **spec):
    limits = {"cpu": "1", "memory": "1Gi"} | ({"nvidia.com/gpu": gpus} if gpus else {})
    containers = [{"name": container, "image": "app:1", "resources": {"requests": limits, "limits": limits}}]
    return {"metadata": {"annotations": annotations, "labels": labels}, "spec": {"containers": containers, **spec}}


def replicated_job(name, replicas=1, parallelism=1, pods=None, after=None, meta=None):
    spec = {"parallelism": parallelism, "completions": parallelism, "template": pods or template()}
    depends_on = [{"name": after, "status": "Complete"}] if after else []
    return {"name": name, "replicas": replicas, "dependsOn": depends_on, "template": {"metadata": meta, "spec": spec}}


def job_set(*jobs, **more):
    return custom("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=list(jobs), **more)


def leader_worker_set(replicas, size, pods=None, leader=None, **more):
    group = {"size": size, "workerTemplate": pods or template(), "leaderTemplate": leader}
    kind = "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"
    return custom(*kind, replicas=replicas, leaderWorkerTemplate=group, **more)


def ray_spec(**group):
    workers = {"groupName": "gpuGroup", "template": template(), **group}
    return {"headGroupSpec": {"template": template(0)}, "workerGroupSpecs": [workers]}


def ray(kind="RayCluster", **more):
    return custom("ray.io/v1", kind, **more)


def kubeflow(kind, field, roles, pods=None, version="v1", **more):
    specs = {role: {"replicas": count, "template": pods or template()} for role, count in roles.items()}
    return custom(f"kubeflow.org/{version}", kind, **{f"{field}ReplicaSpecs": specs}, **more)


def pytorch_job(workers, **more):
    return kubeflow("PyTorchJob", "pytorch", {"Master": 1, "Worker": workers}, **more)


def training_runtime(*jobs, **spec):
    step = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    node = replicated_job("node", pods=template(1, container="node"), meta=step, after=jobs and jobs[-1]["name"])
    spec = {"mlPolicy": {"numNodes": 2}, "template": {"spec": {"replicatedJobs": [*jobs, node]}}} | spec
    return custom("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "torch", **spec)


def train_job(**more):
    return custom("trainer.kubeflow.org/v1alpha1", "TrainJob", runtimeRef={"name": "torch"}, **more)


def volcano_job(tasks, **more):
    tasks = [{"name": name, "replicas": count, "template": template()} for name, count in tasks.items()]
    return custom("batch.volcano.sh/v1alpha1", "Job", tasks=tasks, **more)


def rollout(replicas, gpus=8, **more):
    pods, selector = template(gpus, labels={"app": "w"}), {"matchLabels": {"app": "w"}}
    return custom("argoproj.io/v1alpha1", "Rollout", replicas=replicas, template=pods, selector=selector, **more)


def serving_runtime(**spec):
    formats = [{"name": "sklearn", "autoSelect": True}]
    spec = template(0, container="kserve-container")["spec"] | {"supportedModelFormats": formats} | spec
    return custom("serving.kserve.io/v1alpha1", "ClusterServingRuntime", "runtime", **spec)


def inference_service(**predictor):
    model = {"modelFormat": {"name": "sklearn"}, "storageUri": "s3://bucket/model?signature=hunter2"}
    return custom("serving.kserve.io/v1beta1", "InferenceService", predictor={"model": model} | predictor)


def knative_service(**scale):
    annotations = {f"autoscaling.knative.dev/{key}-scale": str(value) for key, value in scale.items()}
    return custom("serving.knative.dev/v1", "Service", template=template(0, annotations))


def member(name, owner, labels, gpus=8, **more):
    """A running pod that has the resources of `template`."""
    return running(name, owner, labels, containers=template(gpus)["spec"]["containers"], **more)


def made(*objects, **options):
    """The names of the missing pods."""
    return [pod.name for pod in from_objects(objects, **options).pending.values()]


def gang_sizes(*objects):
    """For each gang: its pods and its minimum."""
    return [(pods, gang.min_count) for gang, pods in Counter(from_objects(objects).gangs.values()).items()]
