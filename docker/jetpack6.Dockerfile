# JetPack 6.1 and later: Python 3.10, and the base's OpenCV and TensorRT 10.3.
ARG BASE_IMAGE=nvcr.io/nvidia/l4t-jetpack:r36.4.0
# The base of the stage that compiles. It needs the same Python.
ARG BUILD_IMAGE=${BASE_IMAGE}

FROM ${BUILD_IMAGE} AS build
COPY docker/packages.sh /build/
RUN /build/packages.sh python3-venv python3-dev g++
COPY docker/locks /build/locks
COPY docker/dependencies.sh /build/
RUN /build/dependencies.sh cuda12
COPY . /build/source
RUN /build/source/docker/project.sh

FROM ${BASE_IMAGE}
COPY docker/packages.sh docker/user.sh docker/entrypoint.sh docker/health.py /opt/edgestereo/
RUN /opt/edgestereo/packages.sh python3 ca-certificates && /opt/edgestereo/user.sh
COPY --from=build /opt/edgestereo/venv /opt/edgestereo/venv
ENV PATH=/opt/edgestereo/venv/bin:${PATH} \
    EDGESTEREO_CACHE_DIR=/cache \
    EDGESTEREO_HOST=0.0.0.0 \
    EDGESTEREO_PORT=8750 \
    EDGESTEREO_BACKEND=tensorrt \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=all \
    IMAGE_JETPACK=6
USER 1000
WORKDIR /data
VOLUME /cache
EXPOSE 8750
ENTRYPOINT ["/opt/edgestereo/entrypoint.sh"]
CMD ["live", "--serve"]
