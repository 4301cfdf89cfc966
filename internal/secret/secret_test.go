package secret

import (
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/confmap"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"
)

func TestHideKnowsSecretsByTheirShape(t *testing.T) {
	for text, want := range map[string]string{
		`Post "http://me:pw@host:80/v1?key=k": refused`:     `Post "http://xxxxx@host:80/v1?xxxxx": refused`,
		`request to https://tok@host/a?b=c responded`:       `request to https://xxxxx@host/a?xxxxx responded`,
		`nats://a:b@one:4222, nats://a:b@two:4222.`:         `nats://xxxxx@one:4222, nats://xxxxx@two:4222.`,
		`http://host/?sig=a%zz: listed twice`:               `http://host/?xxxxx: listed twice`,
		`parse "http://me:p/w@host:port/a?k": invalid port`: `parse "http://host:port/a": invalid port`,
		`http://me:pw?x@host/a is no URL`:                   `http://xxxxx is no URL`,
		`got "Bearer abc.DEF-1", or Basic bWU6cHc=`:         `got "Bearer xxxxx", or Basic xxxxx`,
		`Bearer token is missing; see http://host/help#a`:   `Bearer token is missing; see http://host/help#a`,
	} {
		assert.Equal(t, want, Hide(text))
		assert.Equal(t, want, Hide(want))
	}
}

func TestHideKnowsAConfigsSecretsByValue(t *testing.T) {
	ready, err := confmap.NewRetrievedFromYAML([]byte(`
exporters:
  a: {endpoint: "http://alice:in%20url@backend/path?api_key=in-query", headers: {x-key: in-map, x-number: 73915, authorization: Token in-words}}
  b: {headers: [{name: x-tenant, value: in-list}]}
extensions:
  headers_setter: {headers: [{action: upsert, key: x-scope, from_context: x-scope}]}
  auth: {tokens: [in-tokens], token_file: /some/path, client_auth: {username: robert, password: a-password-that-is-long}}`))
	require.NoError(t, err)
	conf, err := ready.AsConf()
	require.NoError(t, err)
	Learn(conf)
	for _, value := range []string{"alice", "in url", "YWxpY2U6aW4gdXJs", "in-query", "in-map", "73915", "in-words", "in-list", "in-tokens", "robert", "this request's"} {
		assert.Equal(t, "refused 'xxxxx'", Hide("refused '"+value+"'", "this request's"))
	}
	assert.Equal(t, "axxxxxb", Hide("aa-password-that-is-longb"))
	const plain = "malice at backend/path: no x-key, x-tenant or x-scope to upsert, in /some/path"
	assert.Equal(t, plain, Hide(plain))
}

func TestLoggerHidesSecretsAndStillSamples(t *testing.T) {
	inner, logs := observer.New(zap.InfoLevel)
	const address = "http://me:pw@host/?k=v"
	logger := Logger(zap.New(zapcore.NewSamplerWithOptions(inner, time.Hour, 1, 0))).With(zap.String("url", address))
	failure := fmt.Errorf("%s: %w", address, io.EOF)
	for range 3 {
		logger.Info("Failed", zap.Error(failure))
	}
	logger.Debug("Too fine")
	require.Equal(t, 1, logs.Len())
	assert.Equal(t, map[string]any{"url": "http://xxxxx@host/?xxxxx", "error": "http://xxxxx@host/?xxxxx: EOF"}, logs.All()[0].ContextMap())
	assert.True(t, errors.Is(Error(failure), io.EOF))
}
