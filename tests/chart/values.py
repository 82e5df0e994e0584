from tests.lab.chart import SCHEDULER_IMAGE

EVERYTHING = {
    "schedulerConfig": {"profiles": [{"schedulerName": "default-scheduler"}]},
    "agent": {
        "devices": True,
        "deviceConfig": [{"name": "example.com/zero", "devices": [{"group": ["/dev/zero"], "slots": 3}]}],
        "publish": ["katalyst", "crane"],
    },
    "enforcer": {"enabled": True},
    "scheduler": {"enabled": True},
    "extender": {"enabled": True, "kubeScheduler": {"image": SCHEDULER_IMAGE}},
    "autoscaler": {"enabled": True, "cloudProvider": "clusterapi"},
}
