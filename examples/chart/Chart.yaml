apiVersion: v2
name: serve
description: A GPU workload to try `helm template | kubestow plan` with.
version: 0.1.0
