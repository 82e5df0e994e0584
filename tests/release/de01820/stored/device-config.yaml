apiVersion: kubestow.io/v1alpha1
kind: DeviceConfig
resources:
  - name: example.com/fpga
    devices:
      - each: /dev/fpga[0-9]*
        group: [/dev/fpgactl]
        optional: [/dev/fpgadebug]
        slots: 2
        permissions: rw
        containerPaths: {/dev/fpgactl: /dev/ctl}
        mounts: [{hostPath: /opt/fpga/lib, containerPath: /lib/fpga, readOnly: false}]
        env: {FPGAS: "{name}"}
        annotations: {example.com/path: "{path}"}
        cdi: ["example.com/fpga={name}"]
        numaNodes: [1]
        health: opens
        eventLog: {source: /var/log/fpga, copy: /run/fpga/log}
