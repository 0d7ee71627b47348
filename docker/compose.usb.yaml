# A USB stereo camera with both views in one frame. Its options are in config/live.toml.
name: edgestereo
services:
  live:
    extends: { file: services.yaml, service: live }
    command: [live, /dev/video0, --serve]
    devices:
      # The short form would split a path under /dev/v4l/by-path at its colons.
      - source: ${CAMERA:-/dev/video0}
        target: /dev/video0
        permissions: rw
volumes:
  cache:
  data:
