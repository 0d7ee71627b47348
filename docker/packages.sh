#!/bin/sh
# Installs Debian or Ubuntu packages, and leaves the base's own at their versions.
set -eu
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends --no-upgrade "$@"
rm -rf /var/lib/apt/lists/* /var/cache/apt/*
