"""The node agent: `devices` offers devices to the kubelet, `topology` publishes what the node has and who holds it."""
