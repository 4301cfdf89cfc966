package progress

import (
	"context"
	"fmt"
	"sync"
	"time"
)

type key struct{}

// With lets work that is given the context say how far it is.
func With(ctx context.Context, m *Meter) context.Context { return context.WithValue(ctx, key{}, m) }

// Set calls Set on the context's Meter, if it has one.
func Set(ctx context.Context, fraction float64, text string) {
	if m, ok := ctx.Value(key{}).(*Meter); ok {
		m.Set(fraction, text)
	}
}

// End takes the bar of the context's Meter away, if it has one.
func End(ctx context.Context) {
	if m, ok := ctx.Value(key{}).(*Meter); ok {
		m.EndBar()
	}
}

// Steps says that some of a number of steps are done.
func Steps(ctx context.Context, done, all int, what string) {
	Set(ctx, float64(done)/float64(all), fmt.Sprintf("%s, %d of %d done", what, done, all))
}

// Timed shows time passing until stop is called. length is 0 if it is not known.
func Timed(ctx context.Context, length time.Duration, what string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var showing sync.WaitGroup
	showing.Go(func() {
		for began, ticks := time.Now(), time.Tick(Redraw); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			fraction, elapsed := float64(Unknown), time.Since(began)
			if length > 0 {
				fraction = min(elapsed.Seconds()/length.Seconds(), 1)
			}
			Set(ctx, fraction, fmt.Sprintf("%s, %v so far", what, elapsed.Round(time.Second)))
		}
	})
	return func() {
		cancel()
		showing.Wait()
	}
}
