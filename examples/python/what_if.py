"""Change a snapshot, place a pod, and take it all back."""

import kubestow

cluster = kubestow.load(["examples/gpu-cluster"])
snapshot, handle = kubestow.Snapshot(cluster), kubestow.Handle()
finetune = snapshot.pod_info(cluster.pending["ml/finetune-0"])

with handle.using(snapshot):
    with snapshot.trial():
        snapshot.remove_pod("ml/embed-1")
        placement = kubestow.Placer(handle).place(finetune)
        print("without embed-1:", placement.node, placement.numa)
    print("as it is:", kubestow.Placer(handle).place(finetune).node)
