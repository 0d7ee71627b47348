#!/bin/sh
# 1000 is also a Jetson's first user, so mounted folders are writable. Ubuntu 24.04 has one already.
set -eu
id 1000 >/dev/null 2>&1 || useradd --uid 1000 --user-group --create-home edgestereo
usermod --append --groups video "$(id --user --name 1000)"
install --directory --owner 1000 --group 1000 /cache /data
