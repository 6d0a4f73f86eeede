package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"exoc/engine"
	"exoc/engine/native"
)

func switchFlag(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, DisableDefaultText: true}
}

func jsonFlag() cli.Flag { return switchFlag("json", "print the result as JSON") }

func transportFlag() cli.Flag {
	return choice(&cli.StringFlag{Name: "transport", Value: "auto", Usage: "join the shards by `LINK`: %s"}, "auto", "shm", "tcp", "rdma")
}

func deviceFlag() cli.Flag {
	return choice(&cli.StringFlag{Name: "device", DefaultText: "EXOC_DEVICE, or auto", Usage: "compute on `DEVICE`: %s; or one for each shard, such as cuda,cpu"}, "auto", "cpu", "metal", "cuda")
}

func threadsFlag() cli.Flag {
	return &cli.IntFlag{Name: "threads", DefaultText: "one for each core", Usage: "use `N` threads, for all of a machine's shards together"}
}

func loadFlags() []cli.Flag {
	return []cli.Flag{
		&cli.IntFlag{Name: "shards", Value: 1, Usage: "split the model over `N` processes, or so many nodes of a cluster"},
		&cli.StringFlag{Name: "shares", DefaultText: "equal", Usage: "the shards' relative `SIZES`, such as 2,1"},
		choice(&cli.StringFlag{Name: "split", Value: "auto", Usage: "`HOW` to split: %s"}, "auto", "tensor", "context", "pipeline"),
		&cli.IntFlag{Name: "stages", DefaultText: "by the split", Usage: "make a pipeline of `N` stages, each of one or more shards"},
		transportFlag(),
		choice(&cli.StringFlag{Name: "payload", Value: "f32", Usage: "send activations as `TYPE`: %s, which is for a slow link between machines"}, "f32", "bf16"),
		deviceFlag(),
		threadsFlag(),
		&cli.IntFlag{Name: "context", DefaultText: "the model's, or what fits", Usage: "allow `N` tokens in a prompt and its reply"},
		&cli.IntFlag{Name: "chunk", DefaultText: "256 on a CPU, 512 on a GPU", Usage: "read a prompt `N` tokens at a time"},
		choice(&cli.StringFlag{Name: "quantize", Usage: "round a model's float weights to `FORMAT` as it loads: %s"}, "q4", "q8", "mxfp8"),
		choice(&cli.StringFlag{Name: "quantize-shared", DefaultText: "as --quantize", Usage: "round shared experts to `FORMAT`: %s"}, "q4", "q8", "mxfp8", "none"),
		&cli.StringSliceFlag{Name: "quantize-ignore", Usage: "do not quantize `MODULES`, such as lm_head,layers.0.*_proj; may be repeated"},
		choice(&cli.StringFlag{Name: "kv", Value: "f16", Usage: "keep the KV cache as `TYPE`: %s"}, "f16", "q8", "f32"),
		choice(&cli.StringFlag{Name: "draft", Value: "auto", Usage: "`HOW` to guess ahead, which changes only speed: %s; or a MODEL that drafts"}, "auto", "off", "lookup", "self"),
		&cli.IntFlag{Name: "draft-depth", DefaultText: "as many as gain speed", Usage: "check `N` guesses in each step that has them"},
	}
}

// workFlags are loadFlags, for commands that also run the model.
func workFlags() []cli.Flag {
	return append(loadFlags(), &cli.StringFlag{Name: "trace", Usage: "write each shard's ops and waits to `FILE`, as a Chrome trace"})
}

// loadOptions reads loadFlags or workFlags.
func loadOptions(c *cli.Context) (o native.Options, err error) {
	for _, name := range []string{"shards", "stages", "pipelines", "threads", "context", "chunk", "draft-depth"} {
		if err := positive(c, name); err != nil {
			return o, err
		}
	}
	if c.String("draft") == "" {
		return o, errors.New("--draft is empty; use auto, off, lookup, self or a drafter's name")
	}
	o = native.Options{
		Split: c.String("split"), Transport: c.String("transport"), Device: c.String("device"), Threads: c.Int("threads"),
		Context: c.Int("context"), Chunk: c.Int("chunk"), Quantize: c.String("quantize"), KV: c.String("kv"),
		Stages: c.Int("stages"), Payload: c.String("payload"), Trace: c.String("trace"), Draft: c.String("draft"), DraftDepth: c.Int("draft-depth"),
		QuantizeShared: c.String("quantize-shared"), Pipelines: c.Int("pipelines"),
	}
	for _, list := range c.StringSlice("quantize-ignore") {
		o.QuantizeIgnore = append(o.QuantizeIgnore, strings.Split(list, ",")...)
	}
	if c.IsSet("trace") && o.Trace == "" {
		return o, errors.New("--trace is empty; name a file, or leave it out")
	}
	if c.IsSet("shards") {
		o.Shards = c.Int("shards")
	}
	o.Shares, err = numbers(c, "shares", "numbers, such as 2,1", func(text string) (float64, error) { return strconv.ParseFloat(text, 64) })
	if err != nil {
		return o, err
	}
	o.Hub, err = newHub(c)
	return o, err
}

func cacheFlag() cli.Flag {
	return &cli.IntFlag{Name: "cache", DefaultText: "32768 or one context, or what fits", Usage: "keep `N` tokens in the KV cache, for all replies together"}
}

// batchFlags are for commands that make many replies at once.
func batchFlags() []cli.Flag {
	return []cli.Flag{
		&cli.IntFlag{Name: "batch", Value: 64, Usage: "make up to `N` replies at once"},
		cacheFlag(),
	}
}

// batchOptions reads batchFlags and loadFlags.
func batchOptions(c *cli.Context) (native.Options, error) {
	o, err := loadOptions(c)
	o.Sequences, o.Cache = c.Int("batch"), c.Int("cache")
	return o, cmp.Or(err, positive(c, "batch"), positive(c, "cache"))
}

// positive refuses a 0 that the Go API would take for "the default".
func positive(c *cli.Context, name string) error {
	if c.IsSet(name) && c.Int(name) < 1 {
		return fmt.Errorf("--%s is %d; it must be 1 or more", name, c.Int(name))
	}
	return nil
}

// numbers reads a flag's list, which is nil if the flag is not given.
func numbers[Number any](c *cli.Context, name, kind string, parse func(string) (Number, error)) (list []Number, _ error) {
	if !c.IsSet(name) {
		return nil, nil
	}
	for field := range strings.SplitSeq(c.String(name), ",") {
		number, err := parse(strings.TrimSpace(field))
		if err != nil {
			return nil, fmt.Errorf("--%s %q is not a list of %s", name, c.String(name), kind)
		}
		list = append(list, number)
	}
	return list, nil
}

func samplingFlags() []cli.Flag {
	const own = "the model's"
	return []cli.Flag{
		&cli.Float64Flag{Name: "temperature", DefaultText: own + ", or 0", Usage: "sample at temperature `T`; 0 takes the likeliest token"},
		&cli.IntFlag{Name: "top-k", DefaultText: own, Usage: "sample from the `K` likeliest tokens; 0 for all"},
		&cli.Float64Flag{Name: "top-p", DefaultText: own, Usage: "sample from the likeliest tokens that make up probability `P`"},
		&cli.Float64Flag{Name: "min-p", DefaultText: own, Usage: "sample from tokens at least `P` times as likely as the likeliest"},
		&cli.Float64Flag{Name: "repeat-penalty", DefaultText: own + ", or 1", Usage: "shrink the logits of tokens already seen by `FACTOR`"},
		&cli.Float64Flag{Name: "presence-penalty", Usage: "take `X` from the logit of each token in the reply"},
		&cli.Float64Flag{Name: "frequency-penalty", Usage: "take `X` from a token's logit for each time that it is in the reply"},
		&cli.Uint64Flag{Name: "seed", DefaultText: "random", Usage: "make sampling repeatable with seed `S`"},
	}
}

// sampling lays samplingFlags over a model's defaults.
func sampling(c *cli.Context, defaults engine.Sampling) (engine.Sampling, error) {
	var s engine.Settings
	for name, field := range map[string]**float32{
		"temperature": &s.Temperature, "top-p": &s.TopP, "min-p": &s.MinP,
		"repeat-penalty": &s.RepeatPenalty, "presence-penalty": &s.PresencePenalty, "frequency-penalty": &s.FrequencyPenalty,
	} {
		if c.IsSet(name) {
			*field = new(float32(c.Float64(name)))
		}
	}
	if c.IsSet("top-k") {
		s.TopK = new(int32(min(max(c.Int("top-k"), math.MinInt32), math.MaxInt32)))
	}
	if c.IsSet("seed") {
		s.Seed = new(engine.Seed(c.Uint64("seed")))
	}
	return s.Over(defaults)
}
