# From the project's root: docker build -f deploy/Dockerfile -t otelcol-tailbatch .
# It gives what make image does, for those who have Docker and no Go.
# With --build-arg KUBERNETES=1 it has the k8s_attributes processor too.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG KUBERNETES
ENV CGO_ENABLED=0 GOFLAGS=-trimpath
RUN mkdir -p /out/storage /out/root/tmp && chmod 1777 /out/root/tmp \
 && if [ -n "$KUBERNETES" ]; then make ocb-kubernetes && cp bin/ocb-kubernetes/otelcol-tailbatch /out/; \
    else go build -o /out/ ./cmd/otelcol-tailbatch; fi

FROM scratch
COPY --from=build /out/root/ /
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/otelcol-tailbatch /otelcol-tailbatch
# A new named volume takes this folder's owner.
COPY --from=build --chown=10001:10001 /out/storage /var/lib/tailbatch
# With no STORAGE_DIR, preset:gateway keeps its journal in $XDG_STATE_HOME/tailbatch. The volume is writable even if the root is not.
# A job's temporary file goes there too.
ENV XDG_STATE_HOME=/var/lib TMPDIR=/var/lib/tailbatch
ENV OTLP_GRPC_ENDPOINT=0.0.0.0:4317 OTLP_HTTP_ENDPOINT=0.0.0.0:4318
VOLUME /var/lib/tailbatch
USER 10001:10001
EXPOSE 4317 4318 8888 8889 8890 13133
ENTRYPOINT ["/otelcol-tailbatch"]
CMD ["--config", "preset:gateway"]
