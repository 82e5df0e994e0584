# For `kubestow agent --publish katalyst`. Skip this file if Katalyst is installed.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: customnoderesources.node.katalyst.kubewharf.io
spec:
  group: node.katalyst.kubewharf.io
  scope: Cluster
  names:
    kind: CustomNodeResource
    plural: customnoderesources
    shortNames: [kcnr]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          description: The sockets, NUMA nodes and devices of the Node with the same name, and who holds them.
          type: object
          properties:
            spec: &unchecked # other writers' fields are kept as they are
              type: object
              x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [topologyPolicy]
              properties:
                topologyPolicy: {type: string, default: none}
                topologyZone:
                  type: array
                  items:
                    type: object
                    required: [type, name]
                    properties:
                      type: {type: string}
                      name: {type: string}
                      resources:
                        type: object
                        properties:
                          capacity: &quantities
                            type: object
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                              pattern: '^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
                          allocatable: *quantities
                      attributes: &attributes
                        type: array
                        items:
                          type: object
                          required: [name, value]
                          properties:
                            name: {type: string}
                            value: {type: string}
                      allocations:
                        type: array
                        items:
                          type: object
                          required: [consumer]
                          properties:
                            consumer: {type: string}
                            requests: *quantities
                      siblings:
                        type: array
                        items:
                          type: object
                          required: [type, name]
                          properties:
                            type: {type: string}
                            name: {type: string}
                            attributes: *attributes
                      children:
                        description: Zones again. A schema cannot refer to itself.
                        type: array
                        items: *unchecked
