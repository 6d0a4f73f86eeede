package native

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	processor "github.com/shirou/gopsutil/v4/cpu"

	"exoc/collective"
	"exoc/csrc/cpu"
	"exoc/engine/draft"
	"exoc/engine/hub"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// Options say how to load a model. The zero value runs it in this process, on every core.
type Options struct {
	// Shards is the number of ranks. This process is the first, and starts the others.
	Shards int
	// Launch, from Join, has ranks that were started elsewhere stand for the shards.
	Launch *Launch
	// Shares, one for each shard, are their relative sizes. They are equal if nil.
	Shares []float64
	// Split is "tensor", where every shard has a part of each layer, or "pipeline", where each has whole layers.
	// "context" is tensor, with any cache that shards would repeat split by position. The default, "auto", chooses.
	Split string
	// Stages makes a pipeline of so many runs of shards, each of which splits its layers as Split says.
	Stages int
	// Pipelines is for an image model with true guidance. With 2, each half of the shards has a copy, for one of the two prompts,
	// and Split and Stages describe a half. That is the default wherever the shards are even and memory allows.
	Pipelines int
	// Transport is "shm", "tcp" or "rdma". The default, "auto", takes the best for each link.
	Transport string
	// Payload is how shards send activations: "f32", or "bf16" where a link between machines is slow.
	Payload string
	// Device is "cpu", "metal" or "cuda", or a list with one for each shard, such as "cuda,cpu". Shards take the cards in turn.
	// The default is EXOC_DEVICE, or else "auto": the first of metal, cuda and cpu that is there, passes its checks and has room.
	Device string
	// Threads is for all shards of a machine together. Each gets at least one.
	Threads int
	// Context is the most tokens in a sequence. By default it is the model's own, or what memory allows.
	Context int
	// Quantize is "q4", "q8" or "mxfp8", to round whatever a model has in 16 or 32 bits as it loads. Routers are left alone.
	Quantize string
	// QuantizeShared, one of those or "none", takes its place for shared experts.
	QuantizeShared string
	// QuantizeIgnore has patterns for modules to leave alone, such as "lm_head", "layers.0" or "self_attn.*_proj".
	// Each is whole words of a name, with * for any text, and must match some module.
	QuantizeIgnore []string
	// KV is how keys and values are stored: "f16", "q8" or "f32".
	KV string
	// Draft says what guesses a reply's next tokens, which changes only its speed. The default, "auto", is "lookup" and
	// then the model's own MTP layer. "self" adds a 4-bit copy of the model to lookup, and a model's name adds that. "off" guesses nothing.
	Draft string
	// DraftDepth, if not 0, has a step check so many guesses wherever there are any, whatever that costs.
	DraftDepth int
	// Sequences is how many run at once. By default 32 do, in a cache that is sized for one. With windowed or
	// recurrent layers each also takes memory of its own, so fewer may, but at least one for each whole context in the Cache.
	Sequences int
	// Cache is how many tokens the KV cache holds, for all sequences together. No context is longer.
	// The default is a context for each of Sequences, but stops at 32,768 or at one context.
	Cache int
	// Roomy refuses the model, with ErrNoRoom, sooner than shrink its default context below 32,768.
	Roomy bool
	// Promised is how many of the machine's free bytes other models may yet take.
	Promised int64
	// Memory, if above 0, is the most that it may take of them.
	Memory int64
	// Progress, if set, follows the loading of this process's share.
	Progress *Progress
	// Chunk is the most tokens in a step. The default depends on the devices.
	Chunk int
	// InstructionSet forces the CPU's kernels. The default is EXOC_ISA, or else the fastest.
	InstructionSet string
	// Trace names a file for every shard's ops and waits, in Chrome's format, of up to MaxTraceBytes.
	Trace string
	// Hub finds and downloads models. The default is NewHub's.
	Hub *hub.Hub
}

const (
	auto                                     = "auto"
	splitTensor, splitContext, splitPipeline = "tensor", "context", "pipeline"
)

// Limits on Options.
const (
	MaxShards    = 32
	MaxThreads   = cpu.MaxThreads
	MaxChunk     = 1024
	MaxSequences = 1024
)

const (
	// cpuChunk is long enough that reading the weights costs little, and short enough for the cache.
	cpuChunk = 256
	// gpuChunk gives a large GPU enough threadgroups.
	gpuChunk = 512
	// A step on the CPU costs more with every row. One on a GPU costs the same for a whole tile.
	leastCPUChunk, leastGPUChunk = 2, 32
	// drawsPerStep bounds the logits that are kept, unless there are more sequences than that.
	drawsPerStep = 32
)

// DefaultThreads returns the number of cores that this process may use. A core's second hardware
// thread adds little to kernels that already fill it.
func DefaultThreads() int {
	return min(runtime.GOMAXPROCS(0), physicalCores()) // the first follows the affinity mask and the cgroup's limit
}

func physicalCores() int {
	if cores, err := processor.Counts(false); err == nil && cores > 0 {
		return cores
	}
	return runtime.NumCPU()
}

// choose checks a setting against its values, of which the first stands for "auto" and for nothing.
func choose(name string, value *string, values ...string) error {
	if *value = strings.ToLower(*value); *value == "" || *value == auto {
		*value = values[0]
	}
	if !slices.Contains(values, *value) {
		return fmt.Errorf("the %s %q is not supported; use %s", name, *value, strings.Join(values, " or "))
	}
	return nil
}

func within(name string, value, limit int) error {
	if value < 0 || value > limit {
		return fmt.Errorf("cannot use %d %s; choose from 1 to %d", value, name, limit)
	}
	return nil
}

// Complete checks the options and fills in their defaults, all but those that depend on the model, the devices or other ranks.
func (o Options) Complete() (Options, error) {
	if list := os.Getenv("EXOC_DEVICE"); o.Device == "" && list != "" {
		if err := checkDevices(&list, strings.Count(list, ",")+1); err != nil {
			return o, fmt.Errorf("EXOC_DEVICE: %w", err)
		}
		o.Device = list
	}
	if o.Launch != nil {
		o.Shards = cmp.Or(o.Shards, o.Launch.size)
	}
	o.Shards = cmp.Or(o.Shards, len(o.Shares), strings.Count(o.Device, ",")+1)
	o.InstructionSet = cmp.Or(o.InstructionSet, os.Getenv("EXOC_ISA"))
	err := cmp.Or(
		within("shards", o.Shards, MaxShards), within("stages", o.Stages, MaxShards), within("sequences", o.Sequences, MaxSequences),
		within("pipelines", o.Pipelines, 2),
		within("tokens of cache", o.Cache, 1<<36), within("tokens a step", o.Chunk, MaxChunk), within("tokens of context", o.Context, 1<<24),
		choose("split", &o.Split, auto, splitTensor, splitContext, splitPipeline),
		choose("payload", &o.Payload, "f32", "bf16"),
		choose("transport", &o.Transport, auto, string(collective.SharedMemory), string(collective.TCP), string(collective.RDMA)),
		checkDevices(&o.Device, o.Shards), o.checkDraft(),
		o.checkRounding(),
		choose("KV type", &o.KV, "f16", "q8", "f32"))
	if err = cmp.Or(err, o.checkSplit()); err != nil {
		return o, err
	}
	if o.Cache > 0 && o.Context > o.Cache {
		return o, fmt.Errorf("a context of %d does not fit a cache of %d; raise the cache, or leave one out", o.Context, o.Cache)
	}
	threads := cmp.Or(o.Threads, DefaultThreads())
	if _, err := cpu.New(threads, o.InstructionSet); err != nil {
		return o, err
	} else if o.Launch == nil {
		o.Threads = max(threads, o.Shards)
	}
	if o.Shares == nil {
		o.Shares = slices.Repeat([]float64{1}, o.Shards)
	}
	if len(o.Shares) != o.Shards {
		return o, fmt.Errorf("there are %d shares for %d shards; give one for each", len(o.Shares), o.Shards)
	}
	return o, nn.TensorPlan(0, o.Shares).Check(0)
}

// checkDraft puts a mode in its plain form.
func (o *Options) checkDraft() error {
	if mode := strings.ToLower(cmp.Or(o.Draft, auto)); slices.Contains(draftModes, mode) {
		o.Draft = mode
	}
	if o.Draft == draftOff && o.DraftDepth != 0 {
		return errors.New("there is a draft depth, but the draft is off; leave one out")
	}
	return within("guesses a step", o.DraftDepth, draft.MaxDepth)
}

// checkRounding puts what says how to quantize in its plain form.
func (o *Options) checkRounding() error {
	formats := []string{"none", "q4", "q8", "mxfp8"}
	err := choose("quantization", &o.Quantize, formats...)
	if o.QuantizeShared == "" || strings.EqualFold(o.QuantizeShared, auto) {
		o.QuantizeShared = ""
	} else {
		err = cmp.Or(err, choose("quantization of shared experts", &o.QuantizeShared, formats...))
	}
	patterns := o.QuantizeIgnore
	o.QuantizeIgnore = nil
	for _, pattern := range patterns {
		o.QuantizeIgnore = append(o.QuantizeIgnore, strings.ToLower(strings.TrimSpace(pattern)))
	}
	switch slices.Sort(o.QuantizeIgnore); {
	case err != nil:
		return err
	case slices.Contains(o.QuantizeIgnore, ""):
		return errors.New("a pattern of modules to leave unquantized is empty; name a module, such as lm_head")
	case !o.rounding().Active() && (len(patterns) > 0 || o.QuantizeShared != ""):
		return errors.New("some modules are to be left unquantized, but nothing is quantized; choose a quantization too")
	}
	return nil
}

// CheckSettings is Complete's check, for options whose ranks may come to be on several machines.
func (o Options) CheckSettings() error {
	if !strings.EqualFold(o.KV, "f32") && strings.EqualFold(o.Payload, "bf16") {
		o.Payload = ""
	}
	_, err := o.Complete()
	return err
}

// checkSplit refuses what completed options ask for together, and cannot have.
func (o Options) checkSplit() error {
	switch {
	case o.Launch != nil && o.Shards != o.Launch.size:
		return fmt.Errorf("the launcher started %d ranks, but the options ask for %d shards; leave the shards to the launcher", o.Launch.size, o.Shards)
	case o.Stages > o.Shards:
		return fmt.Errorf("there are %d stages for %d shards; each needs a shard of its own", o.Stages, o.Shards)
	case o.Split == splitPipeline && o.Stages != 0 && o.Stages*max(o.Pipelines, 1) != o.Shards:
		return fmt.Errorf("the split pipeline makes a stage of each of %d shards; leave it out to have %d stages", o.Shards, o.Stages)
	case o.Payload == "bf16" && o.KV == "f32":
		return errors.New("the payload bf16 would round away what the KV type f32 keeps; use only one")
	case o.Payload == "bf16" && o.Launch == nil:
		return errPayloadHere
	}
	return nil
}

// threadsOf returns what the i-th of some ranks gets of their threads.
func threadsOf(threads, ranks, i int) int { return max((threads+ranks-1-i)/ranks, 1) }

// transport is "" for the best of each link.
func (o Options) transport() collective.Transport {
	return collective.Transport(strings.TrimPrefix(o.Transport, auto))
}

func (o Options) chunk(seats []Seat) int {
	if slices.ContainsFunc(seats, Seat.onCPU) {
		return cmp.Or(o.Chunk, cpuChunk)
	}
	return cmp.Or(o.Chunk, gpuChunk)
}

func (o Options) kvType() op.Float {
	return map[string]op.Float{"f16": op.F16, "q8": op.Q8, "f32": op.F32}[o.KV]
}

func (o Options) rounding() weights.Rounding {
	return weights.Rounding{Format: o.Quantize, Shared: o.QuantizeShared, Ignore: o.QuantizeIgnore}
}
