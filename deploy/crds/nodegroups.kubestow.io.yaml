apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodegroups.kubestow.io
spec:
  group: kubestow.io
  scope: Cluster
  names:
    kind: NodeGroup
    plural: nodegroups
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Provider group, type: string, jsonPath: .spec.providerGroup}
        - {name: Target, type: integer, jsonPath: .status.provider.targetSize}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Message, type: string, jsonPath: .status.message, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A group of like nodes that can be scaled.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-validations:
                - rule: "!has(self.minSize) || !has(self.maxSize) || self.minSize <= self.maxSize"
                  message: maxSize is below minSize
                - rule: "!has(self.scaleUp) || !self.scaleUp || has(self.providerGroup)"
                  message: scaleUp needs providerGroup
                - rule: >-
                    (has(self.scaleUp) && self.scaleUp) ||
                    !((has(self.scaleDown) && self.scaleDown) || (has(self.repack) && self.repack))
                  message: scaleDown and repack need scaleUp
                - rule: "!has(self.consolidate) || !self.consolidate || (has(self.scaleDown) && self.scaleDown)"
                  message: consolidate needs scaleDown
              properties:
                providerGroup:
                  description: The provider's ID of the group, such as MachineDeployment/default/gpu.
                  type: string
                  minLength: 1
                scaleUp:
                  description: Lets the autoscaler add machines, and delete those that never become nodes.
                  type: boolean
                scaleDown:
                  description: Lets the autoscaler drain and delete nodes that are not needed.
                  type: boolean
                consolidate:
                  description: Lets the autoscaler replace nodes by cheaper ones.
                  type: boolean
                repack:
                  description: Lets the autoscaler evict pods to defragment a NUMA node.
                  type: boolean
                minSize: &size
                  description: The narrower of these limits and the provider's hold.
                  type: integer
                  format: int32
                  minimum: 0
                maxSize: *size
                hourlyCost:
                  description: Of one node, in any one currency.
                  type: number
                  minimum: 0
                  maximum: 1000000000
                priority:
                  description: Groups of a higher priority are used first.
                  type: integer
                  format: int32
                nodeSelector:
                  description: Labels that its nodes have. Without a provider, they decide which nodes are members.
                  type: object
                  additionalProperties: {type: string}
                instanceTypes:
                  description: What it launches, in place of a template's resources.
                  type: array
                  items: {type: string, minLength: 1}
                zones:
                  description: With instanceTypes, where it launches them.
                  type: array
                  items: {type: string, minLength: 1}
                capacityTypes:
                  description: With instanceTypes, how they are bought.
                  type: array
                  items: {type: string, enum: [on-demand, spot, reserved]}
                kubelet:
                  description: With instanceTypes, fields of the KubeletConfiguration, such as maxPods and the policies.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                template:
                  description: What a new node will be like. Each part that is given outranks what is learned.
                  type: object
                  properties:
                    node:
                      description: A Node, of which the labels, taints, capacity and allocatable are read.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    topology:
                      description: The attributes and zones of a NodeResourceTopology.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    csiNode:
                      description: A CSINode, of which the drivers and their attach limits are read.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    resourceSlices:
                      description: ResourceSlices, whose node name and pool are filled in.
                      type: array
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
            status:
              description: What the autoscaler has seen, learned and begun.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                state: {type: string}
                message: {type: string}
