package native

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	processor "github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/host"

	"exoc/collective/rdma"
	"exoc/csrc/cpu"
	"exoc/csrc/gpu/driver"
	"exoc/engine/native/gpus"
)

// Machine is what this machine offers. Sizes are in bytes.
type Machine struct {
	System          string   `json:"system"`
	Processor       string   `json:"processor"`
	Threads         int      `json:"threads"`
	InstructionSets []string `json:"instruction_sets"`
	Free            int64    `json:"free_bytes"`
	GPUs            []GPU    `json:"gpus"`
	// RDMA has each port. If there is none, NoRDMA says why.
	RDMA   []rdma.Info `json:"rdma"`
	NoRDMA string      `json:"rdma_problem,omitempty"`
	// Interfaces has the hardware, and whatever else is up.
	Interfaces []Interface `json:"interfaces"`
}

// GPU is a card, or a kind of which none can be opened.
type GPU struct {
	Device    string        `json:"device"`
	Usable    bool          `json:"usable"`
	Absent    bool          `json:"absent"`
	Problem   string        `json:"problem,omitempty"`
	Name      string        `json:"name,omitempty"`
	Driver    string        `json:"driver,omitempty"`
	Memory    int64         `json:"memory_bytes,omitempty"`
	Free      int64         `json:"free_bytes,omitempty"`
	MaxBuffer int64         `json:"max_buffer_bytes,omitempty"`
	Unified   bool          `json:"unified,omitempty"`
	Features  []string      `json:"features,omitempty"`
	Checks    []gpus.Result `json:"checks,omitempty"`
}

// Inspect describes the machine. It checks every GPU afresh, and forgets what earlier checks found.
func Inspect(ctx context.Context) (Machine, error) {
	m := Machine{Processor: "unknown", Threads: DefaultThreads(), InstructionSets: cpu.InstructionSets()}
	platform, _, release, _ := host.PlatformInformationWithContext(ctx) // what is not known is left out
	kernel, _ := host.KernelVersionWithContext(ctx)
	m.System = strings.TrimSpace(platform + " " + release + ", kernel " + kernel)
	if cores, err := processor.InfoWithContext(ctx); err == nil && len(cores) > 0 {
		m.Processor = cmp.Or(cores[0].ModelName, m.Processor)
	}
	for _, kind := range gpus.Kinds {
		cards, err := gpus.Cards(kind)
		if err != nil {
			m.GPUs = append(m.GPUs, describeGPU(kind, gpus.Verdict{}, err))
		}
		for _, card := range cards {
			v, err := card.Examine(ctx, gpus.CommonTrials(), true)
			m.GPUs = append(m.GPUs, describeGPU(card.String(), v, err))
		}
	}
	var err error
	if m.RDMA, err = rdma.Devices(); err != nil {
		m.RDMA, m.NoRDMA = []rdma.Info{}, err.Error()
	}
	m.Interfaces = interfaces(m.RDMA)
	classify(ctx, m.Interfaces)
	m.Interfaces = slices.DeleteFunc(m.Interfaces, func(i Interface) bool { return i.Kind == "" && !i.Up })
	m.Free, err = freeMemory()
	return m, cmp.Or(context.Cause(ctx), err)
}

func describeGPU(device string, v gpus.Verdict, err error) GPU {
	g := GPU{
		Device: device, Usable: err == nil, Absent: errors.Is(err, driver.ErrAbsent), Name: v.Info.Name, Driver: v.Info.Version,
		Memory: v.Info.Memory, Free: v.Info.Free, MaxBuffer: v.Info.MaxBuffer, Unified: v.Info.Unified, Checks: v.Results,
	}
	if err != nil {
		g.Problem = err.Error()
	} else {
		g.Features = gpus.FeatureNames(v.Features)
	}
	return g
}
