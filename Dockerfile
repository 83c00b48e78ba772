# Both stages are of one Debian release, since the programs need the C library that built them.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN make package && mkdir /opt/qstate && tar -C /opt/qstate --strip-components=1 -xzf target/dist/qstate-*.tar.gz

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /opt/qstate /opt/qstate
RUN useradd --uid 10001 --no-create-home qstate && install -d -m 700 -o qstate /var/lib/qstate
USER 10001
# The node listens beyond loopback only once it has a token, or QSTATE_ALLOW_ANONYMOUS.
ENV PATH=/opt/qstate/bin:$PATH \
    QSTATE_DATA_DIR=/var/lib/qstate \
    QSTATE_LISTEN=0.0.0.0:9069 \
    QSTATE_HTTP=0.0.0.0:8081
VOLUME /var/lib/qstate
EXPOSE 9069 8081
ENTRYPOINT ["qstate-server"]
CMD ["run"]
