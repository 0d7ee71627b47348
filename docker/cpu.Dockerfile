# Any CPU, x86-64 or arm64.
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim
# The base of the stage that compiles. It needs the same Python.
ARG BUILD_IMAGE=${BASE_IMAGE}

FROM ${BUILD_IMAGE} AS build
COPY docker/packages.sh /build/
RUN /build/packages.sh python3-venv g++
COPY docker/locks /build/locks
COPY docker/dependencies.sh /build/
RUN /build/dependencies.sh
COPY . /build/source
RUN /build/source/docker/project.sh

FROM ${BASE_IMAGE}
COPY docker/packages.sh docker/user.sh docker/entrypoint.sh docker/health.py /opt/edgestereo/
RUN /opt/edgestereo/packages.sh python3 ca-certificates && /opt/edgestereo/user.sh
COPY --from=build /opt/edgestereo/venv /opt/edgestereo/venv
ENV PATH=/opt/edgestereo/venv/bin:${PATH} \
    EDGESTEREO_CACHE_DIR=/cache \
    EDGESTEREO_HOST=0.0.0.0 \
    EDGESTEREO_PORT=8750
USER 1000
WORKDIR /data
VOLUME /cache
EXPOSE 8750
ENTRYPOINT ["/opt/edgestereo/entrypoint.sh"]
CMD ["live", "--serve"]
