"""The node agent: `devices` is a device plugin, `topology` a topology exporter, and `enforcement` sets cpusets."""
