# `ops/image/build` lays out the context: the program and its libraries in root/, and an empty data/.
FROM scratch
COPY root /
COPY --chown=65534:65534 data /data
USER 65534:65534
ENV PATH=/usr/local/bin GEMINGA_DATA_DIR=/data GEMINGA_BIND=0.0.0.0
VOLUME /data
EXPOSE 6650 6651 7650 7651 7652 7653 8080 8443 8815 9092 9093
ENTRYPOINT ["geminga"]
# It listens on every interface, so a server needs authentication or --insecure.
CMD ["dev", "--insecure"]
