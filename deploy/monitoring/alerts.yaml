# A Prometheus rule file. The chart's `monitoring.alerts` makes a PrometheusRule of it.
groups:
  - name: kubestow
    rules:
      - alert: KubestowKubeletRejectedPods
        # A series begins at 1 with the first rejection, which `increase` alone would miss.
        expr: >-
          sum by (reason) (
            increase(kubestow_scheduler_kubelet_refusals_total{bound_by="us"}[15m]) > 0
            or kubestow_scheduler_kubelet_refusals_total{bound_by="us"} > 0
              unless kubestow_scheduler_kubelet_refusals_total offset 15m
          )
        labels: {severity: warning}
        annotations:
          summary: Kubelets rejected pods that kubestow bound ({{ $labels.reason }}).
          description: Look for another scheduler on the same nodes, or for a kubelet option that is not modelled.
      - alert: KubestowTopologyStale
        expr: max(kubestow_scheduler_barred_nodes{topology="stale"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes get no pinned pods, because their topology report is stale."
          description: Look at the agents of those nodes.
      - alert: KubestowAutoscalerHalted
        expr: max(kubestow_autoscaler_halted) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The autoscaler neither adds nor removes nodes.
          description: Its /status and its log give the reason.
      - alert: KubestowOutOfSync
        expr: count by (job, resource) (kubestow_informer_in_sync == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} cannot follow {{ $labels.resource }}."
          description: Its log names the API server's answer, such as a missing right.
