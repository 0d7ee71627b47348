# docker compose -f docker/compose.bench.yaml run --rm -T bench > results.json
name: edgestereo
services:
  bench:
    extends: { file: services.yaml, service: base }
    command: [bench, --json]
    restart: "no"
    network_mode: none
    volumes:
      # A Jetson's power mode.
      - ${TEGRA_RELEASE:-/var/lib/nvpmodel}:/var/lib/nvpmodel${TEGRA_RELEASE:+.absent}:ro
volumes:
  cache:
