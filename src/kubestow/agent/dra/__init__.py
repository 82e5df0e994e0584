"""The DRA driver: `inventory` has the devices, `slices` publishes them, and `service` prepares them for the kubelet."""
