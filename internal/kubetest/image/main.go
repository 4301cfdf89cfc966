// Command image packs a static collector into an OCI image. It needs no Docker daemon, and pulls nothing. make image runs it.
package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const user = 10001

// config is that of deploy/Dockerfile too. With no STORAGE_DIR the journal is in $XDG_STATE_HOME/tailbatch, which is writable even if the root is not.
var config = v1.Config{
	Entrypoint: []string{"/otelcol-tailbatch"},
	Cmd:        []string{"--config", "preset:gateway"},
	Env:        []string{"XDG_STATE_HOME=/var/lib", "TMPDIR=/var/lib/tailbatch", "OTLP_GRPC_ENDPOINT=0.0.0.0:4317", "OTLP_HTTP_ENDPOINT=0.0.0.0:4318"},
	User:       "10001:10001",
	Volumes:    map[string]struct{}{"/var/lib/tailbatch": {}},
	ExposedPorts: map[string]struct{}{
		"4317/tcp": {}, "4318/tcp": {}, "8888/tcp": {}, "8889/tcp": {}, "8890/tcp": {}, "13133/tcp": {},
	},
}

func main() {
	collector := flag.String("collector", "", "the program, built for Linux without cgo")
	certificates := flag.String("certificates", "/etc/ssl/certs/ca-certificates.crt", "the authorities that the image trusts")
	arch := flag.String("arch", runtime.GOARCH, "the program's architecture")
	out := flag.String("out", "image", "the folder for the OCI layout; the archive for docker load gets this name and .tar")
	flag.Parse()
	if err := write(*collector, *certificates, *arch, *out); err != nil {
		log.Fatal(err)
	}
}

func write(collector, certificates, arch, out string) error {
	files, err := rootFiles(collector, certificates)
	if err != nil {
		return err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil },
		tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON),
		&v1.ConfigFile{OS: "linux", Architecture: arch, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	if err == nil {
		image, err = mutate.AppendLayers(image, layer)
	}
	if err != nil {
		return err
	}
	folder, err := layout.Write(out, empty.Index)
	if err != nil {
		return err
	}
	return errors.Join(folder.AppendImage(image), tarball.WriteToFile(out+".tar", name.MustParseReference("otelcol-tailbatch"), image))
}

// rootFiles returns the one layer, as a tar.
func rootFiles(collector, certificates string) ([]byte, error) {
	var files bytes.Buffer
	w := tar.NewWriter(&files)
	for _, folder := range []tar.Header{
		{Name: "etc/", Mode: 0o755},
		{Name: "etc/ssl/", Mode: 0o755},
		{Name: "etc/ssl/certs/", Mode: 0o755},
		{Name: "tmp/", Mode: 0o1777},
		{Name: "var/", Mode: 0o755},
		{Name: "var/lib/", Mode: 0o755},
		{Name: "var/lib/tailbatch/", Mode: 0o755, Uid: user, Gid: user}, // a new volume takes its owner
	} {
		if err := w.WriteHeader(&folder); err != nil {
			return nil, err
		}
	}
	add := func(from, to string, mode int64) error {
		data, err := os.ReadFile(from)
		if err == nil {
			err = w.WriteHeader(&tar.Header{Name: to, Mode: mode, Size: int64(len(data))})
		}
		if err == nil {
			_, err = w.Write(data)
		}
		return err
	}
	err := errors.Join(add(certificates, "etc/ssl/certs/ca-certificates.crt", 0o644), add(collector, "otelcol-tailbatch", 0o755), w.Close())
	return files.Bytes(), err
}
