# From the repository's root:
#   docker build -f deploy/docker/Dockerfile -t ptagent .
# The image has the package installed, to build on, and a copy in /opt/ptagent that brings its
# libraries along, for images with the same glibc or a later one.
FROM debian:12-slim AS build
COPY . /src
RUN /src/deploy/install-packages build package \
 && cmake -S /src -B /build -DCMAKE_INSTALL_PREFIX=/usr \
 && cmake --build /build -j "$(nproc)" --target package \
 && /src/deploy/docker/bundle /build /opt/ptagent

FROM debian:12-slim
COPY --from=build /build/ptagent_*.deb /tmp/
RUN apt-get update \
 && apt-get install -y --no-install-recommends /tmp/ptagent_*.deb \
 && rm -rf /tmp/ptagent_*.deb /var/lib/apt/lists
COPY --from=build /opt/ptagent /opt/ptagent
