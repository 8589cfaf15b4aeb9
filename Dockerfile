FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked && install -s target/release/recoflow /recoflow \
    && install -d /empty

# The C library and the root certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /recoflow /usr/local/bin/recoflow
# A new volume takes its owner from this folder.
COPY --from=build --chown=nonroot:nonroot /empty /data
WORKDIR /data
EXPOSE 8080
ENTRYPOINT ["recoflow"]
CMD ["--help"]
