# Build it in a folder that ./stage has filled. It holds no shell and needs no base image.
FROM scratch

COPY system/ /
COPY --chown=65532:65532 home/ /var/lib/heddle/

LABEL org.opencontainers.image.title=heddle org.opencontainers.image.licenses=Apache-2.0
ENV PATH=/usr/local/bin HOME=/var/lib/heddle HEDDLE_CACHE=/var/lib/heddle/cache
USER 65532:65532
WORKDIR /var/lib/heddle
EXPOSE 7700/udp 7701/udp
ENTRYPOINT ["/usr/local/bin/heddle"]
CMD ["--help"]
