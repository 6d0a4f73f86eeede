package gpu

// #include "host.h"
import "C"

import (
	"embed"
	"fmt"
	"strings"
	"sync"

	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

//go:embed kernels/*.h
var kernelFiles embed.FS

// These stand among a kernel's parts for text that is the vendor's.
const (
	tilesPart = "<tiles>"
	blockPart = "<block>"
	fencePart = "<fence>"
)

// entry is a kernel in the file of its name, with the parts that go before it.
type entry struct {
	name    string
	threads int
	parts   string
}

var (
	beginKernel         = entry{"begin_step", C.COPY_THREADS, ""}
	embedKernel         = entry{"embed", C.COPY_THREADS, "weights"}
	narrowProductKernel = entry{"product_narrow", C.NARROW_SIMDS * C.LANES, "weights product narrow"}
	prepareKernel       = entry{"prepare", C.COPY_THREADS, ""}
	tiledProductKernel  = entry{"product_tiled", C.BLOCK_SIMDS * C.LANES, blockPart + " weights product"}
	routeKernel         = entry{"route", C.LANES, ""}
	sortKernel          = entry{"sort_choices", C.SORT_THREADS, ""}
	joinKernel          = entry{"join_experts", C.COPY_THREADS, ""}
	loneExpertsKernel   = entry{"lone_experts", C.LONE_SIMDS * C.LANES, "weights product narrow"}
	normalizeKernel     = entry{"normalize_rows", C.ROW_THREADS, ""}
	capKernel           = entry{"cap", C.COPY_THREADS, ""}
	squaresKernel       = entry{"sum_squares", C.ROW_THREADS, ""}
	anglesKernel        = entry{"angles", C.COPY_THREADS, ""}
	rotateKernel        = entry{"rotate_heads", C.COPY_THREADS, "cache hadamard"}
	narrowAttendKernel  = entry{"attend_narrow", C.SECTION, "cache attention"}
	mergeShiftsKernel   = entry{"merge_shifts", C.COPY_THREADS, "cache attention"}
	tiledAttendKernel   = entry{"attend_tiled", C.BUNDLE_ROWS / 16 * C.LANES, tilesPart + " cache attention flash"}
	rotateLatentKernel  = entry{"rotate_latent", C.COPY_THREADS, "cache"}
	mergePartsKernel    = entry{"merge_parts", C.COPY_THREADS, ""}
	findPicksKernel     = entry{"find_picks", C.ROW_THREADS, "cache ranks"}
	tiledScoreKernel    = entry{"score_tiled", C.SCORE_SIMDS * C.LANES, tilesPart + " cache ranks"}
	floatScoreKernel    = entry{"score_floats", C.COPY_THREADS, "cache ranks"}
	blockScoreKernel    = entry{"score_blocks", C.COPY_THREADS, "cache ranks"}
	mergePicksKernel    = entry{"merge_picks", C.COPY_THREADS, "ranks"}
	keepBestKernel      = entry{"keep_best", C.BEST_SIMDS * C.LANES, "ranks"}
	poolKernel          = entry{"pool", C.COPY_THREADS, ""}
	turnKernel          = entry{"turn_heads", C.COPY_THREADS, "hadamard"}
	gateKernel          = entry{"gate_columns", C.COPY_THREADS, ""}
	blendKernel         = entry{"blend_streams", C.COPY_THREADS, ""}
	spreadKernel        = entry{"spread_streams", C.COPY_THREADS, ""}
	scanKernel          = entry{"scan", C.SCAN_CHANNELS / 4 * C.LANES, ""}
	convolveKernel      = entry{"convolve", C.COPY_THREADS, ""}
	selectKernel        = entry{"select_rows", C.COPY_THREADS, ""}
	placeKernel         = entry{"place_rows", C.COPY_THREADS, ""}
	shelveKernel        = entry{"shelve_rows", C.COPY_THREADS, ""}
	modulateKernel      = entry{"modulate_rows", C.ROW_THREADS, ""}
	unfoldKernel        = entry{"unfold_tiles", C.COPY_THREADS, "picture"}
	foldKernel          = entry{"fold_tiles", C.COPY_THREADS, "picture"}
	momentsKernel       = entry{"sum_moments", C.COPY_THREADS, "picture"}
	surveyKernel        = entry{"survey", C.SURVEY_SIMDS * C.LANES, "ranks race"}
	chooseKernel        = entry{"choose", C.CHOOSE_SIMDS * C.LANES, "ranks race"}
	transferKernel      = entry{"transfer", C.COPY_THREADS, ""}
	liveTransferKernel  = entry{"transfer", C.COPY_THREADS, fencePart}
	meetKernel          = entry{"meet", C.LANES, fencePart}
	readKernel          = entry{"read_all", C.MEASURE_THREADS, ""}
	spinKernel          = entry{"spin_tiles", C.MEASURE_THREADS, tilesPart}
)

// recipe is an entry with the constants that it is compiled for. Sizes that only bound loops are
// arguments instead, so a model needs a few dozen kernels and models share them.
type recipe struct {
	entry
	constants string
}

// with takes names and values in turn.
func (e entry) with(constants ...any) recipe {
	var text strings.Builder
	for i := 0; i < len(constants); i += 2 {
		fmt.Fprintf(&text, "#define %v %v\n", constants[i], constants[i+1])
	}
	return recipe{e, text.String()}
}

func formatType(f op.Format) string {
	return fmt.Sprintf("Format<%d, %d, %d, %d, %t, %t, %t, %t, %t>", f.Bits, uint8(f.Float), f.Group, f.Table, f.Offsets, f.TwoLevel, f.Nibbles, f.ZeroPoints,
		f.RowScale != op.NoRowScale)
}

// kernel is compiled once for a device, when a program first loads it.
type kernel struct {
	recipe
	compiled func() (driver.Kernel, error)
}

func (d *Device) kernel(r recipe) *kernel {
	k, _ := d.kernels.LoadOrStore(r, &kernel{r, sync.OnceValues(func() (driver.Kernel, error) { return d.driver.Compile(d.source(r)) })})
	return k.(*kernel)
}

func (d *Device) source(r recipe) driver.Source {
	s := driver.Source{Name: r.name, Threads: r.threads}
	var text strings.Builder
	var add func(parts ...string)
	add = func(parts ...string) {
		for _, part := range parts {
			switch {
			case part == tilesPart:
				add("sums")
				text.WriteString(d.dialect.Tiles)
			case part == blockPart && d.options.TensorOps:
				s.TensorOps = true
				text.WriteString(d.dialect.TensorOps)
			case part == blockPart:
				add(tilesPart, "block")
			case part == fencePart:
				s.Fence = true
				text.WriteString(d.dialect.Fence)
			default:
				file, _ := kernelFiles.ReadFile("kernels/" + part + ".h") // a missing one fails to compile
				text.Write(file)
			}
		}
	}
	text.WriteString(r.constants + d.dialect.Prelude)
	add("arguments", "common")
	add(strings.Fields(r.parts)...)
	add(r.name)
	s.Text = text.String()
	return s
}
