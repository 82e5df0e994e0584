# An eksctl file for a cluster that does not exist yet.
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {name: ml, region: us-east-1, version: "1.34"}
availabilityZones: [us-east-1a, us-east-1b]
managedNodeGroups:
  - name: general
    instanceType: m6i.xlarge
    minSize: 2
    maxSize: 10
  - name: gpu
    instanceTypes: [g6.2xlarge, g6.12xlarge]
    minSize: 0
    maxSize: 8
    taints: [{key: nvidia.com/gpu, effect: NoSchedule}]
