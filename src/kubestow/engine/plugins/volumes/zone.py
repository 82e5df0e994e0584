"""VolumeZone: the zone and region labels of bound volumes.

Upstream: pkg/scheduler/framework/plugins/volumezone.
"""

import numpy as np

from kubestow.api.node import ZONE
from kubestow.engine.framework.interface import BuiltIn, Filter, Unschedulable
from kubestow.engine.plugins.fixed import Fixed
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.node_index import NodeIndex
from kubestow.engine.snapshot.volumes import claims_of

_REGION = "topology.kubernetes.io/region"
_CURRENT_KEY = {
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
    ZONE: ZONE,
    _REGION: _REGION,
}


class VolumeZone(BuiltIn):
    name = "VolumeZone"
    triggers = "spec.volumes"

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        places = []
        for source, claim in claims_of(pod.pod, snapshot.cluster):
            if source.persistent_volume_claim and claim and (name := claim.spec.volume_name):
                if not (volume := snapshot.cluster.volumes.get(name)):
                    raise Unschedulable(f'persistentvolume "{name}" not found')
                places += [
                    (key, tuple(volume.labels[key].split("__"))) for key in _CURRENT_KEY if volume.labels.get(key)
                ]
        if not places:
            return None
        node_index = snapshot.tracker(NodeIndex)
        elsewhere = np.zeros(snapshot.size, bool)
        for key, values in places:
            own, current = node_index.label(key), node_index.label(_CURRENT_KEY[key])
            elsewhere |= ~np.where(own.codes > 0, own.among(values), current.among(values))
        # A node without any such label is taken to be in a cluster of one zone.
        placed = np.any([node_index.label(key).codes for key in _CURRENT_KEY], axis=0)
        where = ", ".join(" or ".join(values) for _, values in places)
        return Fixed(
            {"node(s) had no available volume zone": elsewhere & placed},
            lambda row: (f"the volumes are in {where}", f"move the volumes out of {where}"),
        )
