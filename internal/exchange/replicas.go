package exchange

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"
)

const (
	// defaultReplicas outlast one server.
	defaultReplicas = 3
	// askedKey has the number of replicas that a member last asked for. A stream without it was left to the default.
	askedKey = "tailbatch.replicas"
	// A member looks at the stream often at first, when the servers may be starting too, and then every checkReplicasEvery.
	checkReplicasEvery = 30 * time.Second
)

// create makes the stream with the replicas that were asked for. Unasked, it makes do with one if NATS refuses three.
func (s *stream) create(ctx context.Context, epoch uint64) (jetstream.Stream, error) {
	js, config := s.jetStream(), s.config
	config.Metadata = s.metadata(epoch)
	if config.Replicas > 0 {
		config.Metadata[askedKey] = strconv.Itoa(config.Replicas)
		return js.CreateStream(ctx, config)
	}
	config.Replicas = defaultReplicas
	created, err := js.CreateStream(ctx, config)
	if codeOf(err) == 0 {
		return created, err
	}
	config.Replicas = 1
	return js.CreateStream(ctx, config)
}

// replicaKeeper gives a stream that exists the replicas that this member wants.
//
// Members that ask for different numbers must not undo each other's changes for ever. So a member overrules another's
// number only until it has once had its own, and one that asks for nothing overrules nobody.
type replicaKeeper struct {
	stream *stream
	// asked is 0 if this member leaves the number to the default.
	asked int
	// satisfied is set once the stream has had the number that was asked for.
	satisfied bool
	// warning is the last that was logged, and is empty while all is well.
	warning string
}

func keepReplicas(ctx context.Context, s *stream) {
	s.awaitOpened(ctx)
	k := replicaKeeper{stream: s, asked: s.config.Replicas}
	for every := retryPause; ctx.Err() == nil && !s.denials.has(changeReplicas); every = min(2*every, checkReplicasEvery) {
		// If this request fails, so does the log, which says why.
		if opened, err := s.jetStream().Stream(ctx, s.config.Name); err == nil {
			k.check(ctx, opened.CachedInfo())
		}
		sleep(ctx, every)
	}
}

func (k *replicaKeeper) check(ctx context.Context, info *jetstream.StreamInfo) {
	has := info.Config.Replicas
	lastAsked, _ := strconv.Atoi(info.Config.Metadata[askedKey]) // 0 if there is none
	// One replica on a cluster is taken for the default's doing, unless the stream says that it was asked for.
	mayGrow := has == 1 && lastAsked == 0 && info.Cluster != nil && info.Cluster.Name != ""
	switch {
	case k.asked == 0 && mayGrow:
		k.change(ctx, info, defaultReplicas)
	case k.asked == 0, has == k.asked && !mayGrow && (lastAsked == 0 || lastAsked == k.asked):
		k.satisfied, k.warning = true, ""
	case k.satisfied && lastAsked != 0 && lastAsked != k.asked:
		k.warn("Another node has since asked for another number of replicas, and that stands. Give every node the same log::replicas (NATS_REPLICAS)", has, k.asked, nil)
	default:
		k.change(ctx, info, k.asked)
	}
}

func (k *replicaKeeper) change(ctx context.Context, info *jetstream.StreamInfo, want int) {
	has, config := info.Config.Replicas, info.Config
	config.Replicas = want
	config.Metadata = map[string]string{}
	maps.Copy(config.Metadata, info.Config.Metadata)
	if k.asked > 0 {
		config.Metadata[askedKey] = strconv.Itoa(k.asked)
	}
	k.stream.denials.changingReplicas.Store(true)
	_, err := k.stream.jetStream().UpdateStream(ctx, config)
	k.stream.denials.changingReplicas.Store(false)
	switch code := codeOf(err); {
	case err == nil:
		k.satisfied, k.warning = true, ""
		if has != want {
			k.stream.options.Logger.Info("Changed the stream's replicas", zap.String("stream", config.Name), zap.Int("from", has), zap.Int("to", want))
		}
	case code == 0, errors.Is(err, jetstream.ErrStreamNotFound):
		// NATS has not refused the number. The next check shows what came of it.
	case k.asked > 0:
		k.warn("NATS refuses the stream the replicas that log::replicas (NATS_REPLICAS) asks for. This node goes on, and keeps asking", has, want, err)
	case code != codeNoCluster:
		k.warn("The stream has one replica, so it is lost with its server. It gets three once the cluster has the servers and the room; set log::replicas (NATS_REPLICAS) to 1 if one is meant", has, want, err)
	}
}

func (k *replicaKeeper) warn(text string, has, want int, cause error) {
	if text != k.warning {
		k.warning = text
		k.stream.options.Logger.Warn(text, zap.String("stream", k.stream.config.Name), zap.Int("replicas", has), zap.Int("wanted", want), zap.Error(withRemedy(cause)))
	}
}
