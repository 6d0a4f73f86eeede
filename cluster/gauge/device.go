package gauge

import (
	"context"
	"fmt"
	"time"

	"exoc/engine/native"
)

const (
	// Other programs take and leave a card's memory. It costs a process to look, so that is done seldom, but for a plan.
	sightLifetime, planSightLifetime = 10 * time.Minute, 30 * time.Second
	// devicePatrol is how often a device is looked at, in case something has come due or the node has become idle.
	devicePatrol = 10 * time.Second
	deviceNoise  = 0.15
)

// device is what is known of the node's. The gauge's mutex guards it.
type device struct {
	// Rating's Free is what a discrete GPU has while no rank is on it, as of sighted.
	native.Rating
	sighted time.Time
	// held says that a rank had memory when Machine last looked.
	held bool
	// rated is zero unless the speeds were measured in this run, and undisturbed. err is why there are none, since failed.
	rated, failed time.Time
	err           error
	// waiters are closed when what is due has been done.
	waiters []chan struct{}
}

// room returns the device's free memory, from the machine's and what ranks have taken.
func (d *device) room(machine, taken int64) int64 {
	switch {
	case d.err != nil:
		return 0
	case d.OnCPU():
		return machine
	case d.Discrete:
		return max(d.Free-taken, 0)
	}
	return max(min(machine, d.Memory-taken), 0)
}

// freeMemory is the machine's, in steps so large that an idle one is no news.
type freeMemory struct {
	bytes int64
	read  time.Time
}

func (f *freeMemory) now() int64 {
	if time.Since(f.read) > 2*time.Millisecond {
		bytes, _ := native.Options{}.Room() // what cannot be measured is not offered
		f.follow(max(bytes, 0))
		f.read = time.Now()
	}
	return f.bytes
}

func (f *freeMemory) follow(bytes int64) {
	const grain = 16 << 20
	if bytes < f.bytes || bytes >= f.bytes+2*grain {
		f.bytes = bytes / grain * grain
	}
}

// Measure returns once the device's speeds are known.
func (g *Gauge) Measure(ctx context.Context) error {
	done := make(chan struct{})
	g.mutex.Lock()
	if d := &g.device; d.Bandwidth > 0 && (!d.Discrete || d.held || time.Since(d.sighted) < planSightLifetime) {
		close(done)
	} else {
		d.waiters = append(d.waiters, done)
		g.poke()
	}
	g.mutex.Unlock()
	select {
	case <-done:
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-g.life.Done():
		return context.Cause(g.life)
	}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.device.err
}

// tendDevice is the one goroutine that measures it.
func (g *Gauge) tendDevice() {
	g.sight()
	for g.life.Err() == nil {
		g.mutex.Lock()
		d := g.device
		g.device.waiters = nil
		g.mutex.Unlock()
		asked, vacant := len(d.waiters) > 0, g.vacant()
		switch {
		case !asked && len(g.config.Roster.Live()) == 0:
		case d.Bandwidth == 0:
			if asked || time.Since(d.failed) > sightLifetime {
				g.rate()
			}
		case !asked && (d.rated.IsZero() && !g.config.Busy() || time.Since(d.rated) > lifetime && vacant):
			g.rate()
		case d.Discrete && vacant && (time.Since(d.sighted) > sightLifetime || asked && time.Since(d.sighted) > planSightLifetime):
			g.sight()
		}
		for _, done := range d.waiters {
			close(done)
		}
		select {
		case <-g.wake:
		case <-time.After(devicePatrol):
		case <-g.life.Done():
		}
	}
}

// vacant reports whether no rank has memory. One that sizes itself has no lease of bytes while it loads.
func (g *Gauge) vacant() bool {
	leased, _ := g.config.Commitments()
	return leased == 0 && !g.config.Busy()
}

// sight finds out which the device is, and how much memory it has. It is for when no rank has any.
func (g *Gauge) sight() {
	r, err := g.config.Options.Identify(g.life)
	vacant := g.vacant()
	g.change(func(d *device) {
		if d.sighted = time.Now(); err != nil { // rating it tells the user
			g.log.Debug().Err(err).Msg("cannot look at the device")
		} else if d.Bandwidth == 0 {
			d.Rating = r
		} else if r.Device == d.Device && vacant {
			d.Free = r.Free
		}
	})
}

func (g *Gauge) rate() {
	if g.config.Busy() && g.recall() || g.turn.take(g.life) != nil {
		return
	}
	o, busy, vacant := g.config.Options, g.config.Busy(), g.vacant()
	if leased, _ := g.config.Commitments(); o.Memory > 0 {
		o.Memory = max(o.Memory-leased, 1)
	}
	r, err := o.Rate(g.life)
	if g.turn.release(); g.life.Err() != nil {
		return
	}
	busy, vacant = busy || g.config.Busy(), vacant && g.vacant()
	g.log.Debug().Err(err).Str("device", r.Device).Float64("bandwidth", r.Bandwidth).Float64("compute", r.Compute).Bool("busy", busy).Msg("measured the device")
	if err == nil && !busy {
		g.keep(r)
	}
	g.change(func(d *device) {
		switch {
		case err != nil && d.Bandwidth > 0: // the old speeds serve for another lifetime
			d.rated = time.Now()
		case err != nil:
			d.err, d.failed = fmt.Errorf("this node's device cannot be measured, so it takes no share of a model: %w", err), time.Now()
			g.log.Warn().Msg(d.err.Error())
		case !busy || d.Bandwidth == 0:
			if r.Device == d.Device && !vacant {
				r.Free = d.Free
			}
			r.Bandwidth, r.Compute = steady(d.Bandwidth, r.Bandwidth, deviceNoise), steady(d.Compute, r.Compute, deviceNoise)
			doubtful := r.Paused > 0 && d.Paused == 0 // the next patrol sees whether that lasts
			if d.Rating, d.err, d.sighted = r, nil, time.Now(); !busy && !doubtful {
				d.rated = time.Now()
			}
		}
	})
}

func (g *Gauge) change(edit func(*device)) {
	g.mutex.Lock()
	before := g.device
	edit(&g.device)
	changed := g.device.Rating != before.Rating || g.device.failed != before.failed
	if g.mutex.Unlock(); changed {
		g.config.Changed()
	}
}
