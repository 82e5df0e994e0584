# To declare gangs to `kubestow scheduler`. Skip this file if scheduler-plugins is installed.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names:
    kind: PodGroup
    plural: podgroups
    shortNames: [pg, pgs]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Minimum, type: integer, jsonPath: .spec.minMember}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Succeeded, type: integer, jsonPath: .status.succeeded}
        - {name: Failed, type: integer, jsonPath: .status.failed}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: The pods of its namespace that have its name in their label scheduling.x-k8s.io/pod-group.
          type: object
          properties:
            spec:
              type: object
              properties:
                minMember:
                  description: No pod is bound until so many fit at once.
                  type: integer
                  format: int32
                  minimum: 0
                minResources:
                  description: What must be free in the whole cluster before the first pod is bound.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    pattern: '^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
                scheduleTimeoutSeconds:
                  description: Not used by kubestow, under which a waiting gang holds no room that could time out.
                  type: integer
                  format: int32
                  minimum: 0
            status:
              type: object
              properties:
                phase:
                  description: Pending, Scheduling, Running, Unknown (below its minimum), Finished or Failed.
                  type: string
                running: {type: integer, format: int32}
                succeeded: {type: integer, format: int32}
                failed: {type: integer, format: int32}
                scheduleStartTime: {type: string, format: date-time}
                occupiedBy: {type: string}
