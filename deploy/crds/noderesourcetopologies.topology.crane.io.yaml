# For `kubestow agent --publish crane`. Skip this file if Crane is installed.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderesourcetopologies.topology.crane.io
spec:
  group: topology.crane.io
  scope: Cluster
  names:
    kind: NodeResourceTopology
    plural: noderesourcetopologies
    shortNames: [nrt]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: The CPUs and memory of each NUMA node of the Node with the same name.
          type: object
          required: [craneManagerPolicy]
          properties:
            craneManagerPolicy:
              type: object
              required: [cpuManagerPolicy, topologyManagerPolicy]
              properties:
                cpuManagerPolicy: {type: string, enum: [None, Static]}
                topologyManagerPolicy: {type: string, enum: [None, SingleNUMANodePodLevel]}
            reserved: &quantities
              type: object
              additionalProperties:
                x-kubernetes-int-or-string: true
                pattern: '^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
            attributes: &attributes
              type: object
              additionalProperties: {type: string}
            zones:
              type: array
              items:
                type: object
                required: [name, type]
                properties:
                  name: {type: string}
                  type: {type: string, enum: [Node, Socket, Core]}
                  parent: {type: string}
                  attributes: *attributes
                  costs:
                    type: array
                    items:
                      type: object
                      required: [name, value]
                      properties:
                        name: {type: string}
                        value: {type: integer, format: int64}
                  resources:
                    type: object
                    properties:
                      capacity: *quantities
                      allocatable: *quantities
                      reservedCPUNums: {type: integer, format: int32}
