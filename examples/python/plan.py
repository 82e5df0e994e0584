"""Load a cluster, ask about one pod, and plan them all."""

import kubestow

planner = kubestow.Planner(kubestow.load(["examples/gpu-cluster"]))

(finetune,) = planner.explain("ml/finetune").result
print(finetune.obstacles[0].detail)

plan = planner.plan()
for placement in plan.placements:
    print(placement.pod.key, placement.node, placement.numa, placement.certainty)
for purchase in plan.scale_up:
    print("add", len(purchase.nodes), purchase.group)
