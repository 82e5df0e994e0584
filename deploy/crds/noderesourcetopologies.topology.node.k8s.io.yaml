# What the agent publishes by default. Skip this file if another project has installed the kind already.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderesourcetopologies.topology.node.k8s.io
  annotations:
    # Groups under k8s.io need this annotation.
    api-approved.kubernetes.io: unapproved, kubestow's own definition of an existing API
spec:
  group: topology.node.k8s.io
  scope: Cluster
  names:
    kind: NodeResourceTopology
    plural: noderesourcetopologies
    shortNames: [node-res-topo]
  versions:
    - name: v1alpha2
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Policy, type: string, jsonPath: '.attributes[?(@.name=="topologyManagerPolicy")].value'}
        - {name: Scope, type: string, jsonPath: '.attributes[?(@.name=="topologyManagerScope")].value'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: The NUMA nodes of the Node with the same name, and what is free on each.
          type: object
          required: [zones]
          properties:
            attributes: &attributes
              type: array
              items:
                type: object
                required: [name, value]
                properties:
                  name: {type: string}
                  value: {type: string}
            topologyPolicies:
              description: Superseded by the attributes topologyManagerPolicy and topologyManagerScope.
              type: array
              items: {type: string}
            zones:
              type: array
              items:
                type: object
                required: [name, type]
                properties:
                  name: {type: string}
                  type: {type: string}
                  parent: {type: string}
                  attributes: *attributes
                  costs:
                    description: Distances to zones, this one included.
                    type: array
                    items:
                      type: object
                      required: [name, value]
                      properties:
                        name: {type: string}
                        value: {type: integer, format: int64}
                  resources:
                    type: array
                    items:
                      type: object
                      required: [name, capacity, allocatable, available]
                      properties:
                        name: {type: string}
                        capacity: &quantity
                          x-kubernetes-int-or-string: true
                          pattern: '^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
                        allocatable: *quantity
                        available: *quantity
