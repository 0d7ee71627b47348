# Two CSI cameras on a Jetson. Their options are in config/live.toml.
name: edgestereo
services:
  live:
    extends: { file: services.yaml, service: live }
    command: [live, "csi:0", "csi:1", --serve]
    volumes:
      # At boot the socket may not be there yet, and a folder made in its place would block Argus.
      - type: bind
        source: /tmp/argus_socket
        target: /tmp/argus_socket
        bind: { create_host_path: false }
volumes:
  cache:
  data:
