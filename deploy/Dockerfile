# From the repository's root: docker build --file deploy/Dockerfile --tag ackgate:0.2.0 .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release && strip target/release/ackgate

FROM debian:bookworm-slim
# The system's roots, for TLS toward NATS and other replicas.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/ackgate /usr/local/bin/
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV ACKGATE_CONFIG=/etc/ackgate/ackgate.toml \
    ACKGATE_LISTEN=0.0.0.0:7420 \
    ACKGATE_HTTP_LISTEN=0.0.0.0:7421
EXPOSE 7420 7421
ENTRYPOINT ["ackgate"]
CMD ["serve"]
