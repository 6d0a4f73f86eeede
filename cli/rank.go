package cli

import (
	"errors"
	"runtime"

	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"exoc/engine"
	"exoc/engine/native"
)

// asRank runs a command's work on this process's rank, if a launcher started it, and ends it when another rank fails.
// On all ranks but 0 the work gets no further than loading.
func asRank(c *cli.Context, o native.Options, work func(native.Options) error) (err error) {
	if o.Launch, err = native.Join(c.Context, o); err != nil {
		return err
	} else if o.Launch != nil {
		c.Context = o.Launch.Context()
	}
	return o.Launch.End(work(withinCores(c, o)))
}

// withinCores lowers --threads to what this process can use. Launched ranks may each have cores of their own.
func withinCores(c *cli.Context, o native.Options) native.Options {
	if cores := runtime.NumCPU(); o.Launch == nil && o.Threads > max(cores, o.Shards) && o.Threads <= native.MaxThreads {
		zerolog.Ctx(c.Context).Warn().Msgf("using %d threads, not %d: more than this process has cores would only be slower", cores, o.Threads)
		o.Threads = cores
	}
	return o
}

// withModel loads the model that a command's first argument names. Only rank 0 reads the input, and uses the model.
func withModel(c *cli.Context, read func(*cli.Context) (native.Options, error), input func() error,
	load func(*cli.Context, native.Options) (*engine.Model, error), use func(*engine.Model) error,
) error {
	options, err := read(c)
	if err != nil {
		return err
	}
	return asRank(c, options, func(options native.Options) error {
		if options.Launch.Leads() {
			if err := input(); err != nil {
				return err
			}
		}
		model, err := load(c, options)
		if err == nil {
			err = errors.Join(use(model), model.Close())
		}
		return suggestPull(c, err)
	})
}
