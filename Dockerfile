FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package tenantmux
# The image holds the program, the shared libraries that it loads, and the roots that OIDC issuers are checked against.
RUN install -D --strip target/release/tenantmux /image/usr/local/bin/tenantmux \
 && for file in $(ldd target/release/tenantmux | grep -o '/[^ ]*'); do install -D "$file" "/image$file" || exit; done \
 && install -D --mode 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
 && install -D --mode 644 LICENSE /image/LICENSE

FROM scratch
COPY --from=build /image /
USER 65532:65532
EXPOSE 8443 9090
ENTRYPOINT ["/usr/local/bin/tenantmux"]
CMD ["--help"]
