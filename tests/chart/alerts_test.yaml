# Cases for `promtool test rules`.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - name: The first rejection and a later one each fire for a while, and another scheduler's do not
    interval: 1m
    input_series:
      - series: kubestow_scheduler_kubelet_refusals_total{reason="TopologyAffinityError",bound_by="us"}
        values: _x20 1+0x39 2+0x40
      - series: kubestow_scheduler_kubelet_refusals_total{reason="OutOfcpu",bound_by="another"}
        values: 0+1x100
    alert_rule_test:
      - {alertname: KubestowKubeletRejectedPods, eval_time: 10m}
      - &rejected
        alertname: KubestowKubeletRejectedPods
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, reason: TopologyAffinityError}
            exp_annotations:
              summary: Kubelets rejected pods that kubestow bound (TopologyAffinityError).
              description: Look for another scheduler on the same nodes, or for a kubelet option that is not modelled.
      - {alertname: KubestowKubeletRejectedPods, eval_time: 50m}
      - {<<: *rejected, eval_time: 62m}
      - {alertname: KubestowKubeletRejectedPods, eval_time: 90m}
  - name: A condition fires once it has lasted, and once for all replicas
    interval: 1m
    input_series:
      - {series: 'kubestow_scheduler_barred_nodes{topology="stale",pod="a"}', values: 2+0x5 0+0x5 2+0x20}
      - {series: 'kubestow_scheduler_barred_nodes{topology="stale",pod="b"}', values: 2+0x5 0+0x5 2+0x20}
      - {series: 'kubestow_scheduler_barred_nodes{topology="missing",pod="a"}', values: 9+0x30}
      - {series: 'kubestow_autoscaler_halted{pod="leader"}', values: 1+0x5 0+0x5 1+0x20}
      - {series: 'kubestow_autoscaler_halted{pod="standby"}', values: 0+0x30}
      - {series: 'kubestow_informer_in_sync{job="agent",resource="pods"}', values: 0+0x5 1+0x5 0+0x20}
      - {series: 'kubestow_informer_in_sync{job="agent",resource="nodes"}', values: 1+0x30}
    alert_rule_test:
      - {alertname: KubestowTopologyStale, eval_time: 15m}
      - {alertname: KubestowAutoscalerHalted, eval_time: 15m}
      - {alertname: KubestowOutOfSync, eval_time: 15m}
      - alertname: KubestowTopologyStale
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 2 nodes get no pinned pods, because their topology report is stale.
              description: Look at the agents of those nodes.
      - alertname: KubestowAutoscalerHalted
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The autoscaler neither adds nor removes nodes.
              description: Its /status and its log give the reason.
      - alertname: KubestowOutOfSync
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: agent, resource: pods}
            exp_annotations:
              summary: agent cannot follow pods.
              description: Its log names the API server's answer, such as a missing right.
