# docs/reference/chart.md explains each value, and where the resource requests come from.
image:
  # No image is published. Build the Containerfile, and name it here.
  repository: kubestow
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Install the CRDs that the enabled roles need. One that something else has installed is left alone.
crds: true

# Such as "1.36". By default the roles ask the API server, and follow its upgrades.
kubernetesVersion: ""

# Fields of a KubeSchedulerConfiguration, for the scheduler and the autoscaler.
schedulerConfig: {}

# For the scheduler, the extender and the autoscaler: a drain takes one replica of each at a time.
podDisruptionBudget: true

monitoring:
  # A Service for each role's metrics and probes, and the autoscaler's /status.
  services: false
  # These two need the Prometheus Operator's CRDs.
  podMonitors: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # For the PodMonitors, the PrometheusRule and the dashboard, if your Prometheus selects them by label.
  labels: {}

kubelet:
  dir: /var/lib/kubelet
  # Lets agents read its flags and files. null: only before Kubernetes 1.33, where its /configz is closed to them.
  hostPID: null

agent:
  topology: true
  # Offering devices makes the agent privileged.
  devices: false
  # Offer them by DRA, and not as a device plugin.
  dra: false
  # The `resources` of a DeviceConfig.
  deviceConfig: []
  # Any of katalyst and crane.
  publish: []
  args: []
  resources:
    requests: {cpu: 10m, memory: 80Mi}
    limits: {memory: 160Mi}
  priorityClassName: system-node-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  affinity: {}
  podAnnotations: {}

# Sets cpusets by pods' CPU policies. It is apart from the agent because the runtime's socket is root access.
enforcer:
  enabled: false
  runtimeEndpoint: /run/containerd/containerd.sock
  # Used where the runtime has NRI. Empty for never.
  nriSocket: /var/run/nri/nri.sock
  args: []
  resources:
    requests: {cpu: 30m, memory: 80Mi}
    limits: {memory: 160Mi}
  priorityClassName: system-node-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  affinity: {}
  podAnnotations: {}

# Places the pods with `schedulerName: kubestow`.
scheduler:
  enabled: false
  # Install the scheduling.x-k8s.io PodGroup CRD, for a cluster that has no other way to declare a gang.
  podGroups: false
  replicas: 1
  args: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  podAnnotations: {}

# A second kube-scheduler with the extender beside it, for the pods with `schedulerName: kubestow-extender`.
extender:
  enabled: false
  replicas: 1
  kubeScheduler:
    # Kubernetes' own image, of the cluster's version.
    image: ""
    resources:
      requests: {cpu: 100m, memory: 160Mi}
  args: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  podAnnotations: {}

autoscaler:
  enabled: false
  replicas: 1
  # aws, clusterapi, externalgrpc, or a plug-in that the image has.
  cloudProvider: ""
  # For aws, which needs an image built with EXTRAS=aws.
  aws:
    # Finds the groups with the tags k8s.io/cluster-autoscaler/enabled and k8s.io/cluster-autoscaler/CLUSTER.
    clusterName: ""
    region: ""
    # An IAM role for the ServiceAccount. Not needed with EKS Pod Identity.
    roleArn: ""
  # A Secret to mount at /run/kubestow/cloud. Its key `config` is the --cloud-config.
  cloudSecret: ""
  # Only report, and get no right to write.
  dryRun: false
  args: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  podAnnotations: {}
