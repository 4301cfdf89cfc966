package secret

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"

	"go.opentelemetry.io/collector/confmap"
)

// known is the process's, since the config is shown to one component and the errors to others. A reload only adds to it.
var known = values{all: map[string]struct{}{}}

type values struct {
	mu  sync.Mutex
	all map[string]struct{}
}

func (v *values) list() []string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Keys(v.all))
}

// Note makes Hide look for some values from now on.
func Note(values ...string) {
	known.mu.Lock()
	defer known.mu.Unlock()
	for _, value := range values {
		// A header may be "Bearer" and a token.
		if words := strings.Fields(value); len(words) > 0 {
			known.all[value], known.all[words[len(words)-1]] = struct{}{}, struct{}{}
		}
	}
}

// Learn notes the secrets in a collector's config.
func Learn(conf *confmap.Conf) {
	for _, section := range []string{"receivers", "exporters", "extensions", "service::telemetry"} {
		learn(conf.Get(section), false)
	}
}

func isSecret(key string) bool {
	return slices.ContainsFunc([]string{"headers", "token", "tokens", "password", "secret", "api_key", "credentials", "username"}, func(end string) bool {
		return strings.HasSuffix(key, end)
	})
}

func learn(node any, secret bool) {
	switch node := node.(type) {
	case nil, bool:
	case map[string]any:
		// A header that is an item of a list has its name beside its value.
		isItem := slices.ContainsFunc([]string{"value", "default_value", "from_context"}, func(key string) bool { return node[key] != nil })
		for key, inner := range node {
			if key == "trace_url" { // which is written to be shown
				continue
			}
			learn(inner, isSecret(key) || secret && (!isItem || strings.HasSuffix(key, "value")))
		}
	case []any:
		for _, inner := range node {
			learn(inner, secret)
		}
	default:
		if text := fmt.Sprint(node); secret {
			Note(text)
		} else {
			learnURL(text)
		}
	}
}

func learnURL(text string) {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" {
		return
	}
	if password, _ := u.User.Password(); u.User != nil {
		Note(u.User.Username(), password, base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password)))
	}
	Note(u.RawQuery)
	for _, values := range u.Query() {
		Note(values...)
	}
}
