# The gateway, and triggers whose agent is a model's API. For an agent's CLI or a server on stdio,
# build on this image and add it.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile shipped --locked --package rouse-cli --features full

FROM debian:bookworm-slim
# As process 1, tini collects the processes that agents leave behind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home rouse \
    && install --directory --owner rouse --mode 700 /var/lib/rouse \
    && install --directory /etc/rouse
COPY --from=build /source/target/shipped/rouse /usr/local/bin/rouse
COPY examples/container.toml /etc/rouse/rouse.toml
USER 10001
WORKDIR /etc/rouse
VOLUME /var/lib/rouse
EXPOSE 7411 7412
HEALTHCHECK CMD ["rouse", "status", "--json"]
ENTRYPOINT ["tini", "--", "rouse"]
CMD ["up"]
