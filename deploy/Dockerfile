# From the project's root: docker build -f deploy/Dockerfile -t otelcol-tailbatch .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/otelcol-tailbatch ./cmd/otelcol-tailbatch \
 && mkdir /out/storage

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/otelcol-tailbatch /otelcol-tailbatch
# A new named volume takes this folder's owner.
COPY --from=build --chown=10001:10001 /out/storage /var/lib/tailbatch
USER 10001:10001
EXPOSE 4317 4318 8888 13133
ENTRYPOINT ["/otelcol-tailbatch"]
CMD ["--config", "preset:live-single"]
