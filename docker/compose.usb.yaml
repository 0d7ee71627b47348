# A USB stereo camera with both views in one frame. Its options are in config/live.toml.
name: edgestereo
services:
  live:
    extends: { file: services.yaml, service: live }
    command: [live, /dev/video0, --serve]
    devices:
      - ${CAMERA:-/dev/video0}:/dev/video0
volumes:
  cache:
  data:
