// Package conformance is the one suite that every device must pass. It also has what other
// tests need to run programs: matrices of any format, and a group in memory.
//
// Expected values come from package reference. Each tolerance is a worst-case bound on the
// rounding that a device is allowed, worked out from the test's own inputs.
package conformance

import (
	"hash/crc64"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"exoc/engine/op"
)

const (
	// unit is the relative error of one float32 rounding.
	unit = 0x1p-24
	// expError is the relative error that a device's exponential may have.
	expError = 4 * unit
	// halfUnit is the relative error of one rounding to a half, and leastHalf the absolute error near zero.
	halfUnit, leastHalf = 0x1p-11, 0x1p-25
)

// rounder is a device that multiplies prompt rows in halves, unless the cache is of f32.
type rounder interface{ RoundsPrompts(op.Limits) bool }

func (s suite) roundsPrompts(kv op.Float) bool {
	r, ok := s.devices[0].(rounder)
	return ok && r.RoundsPrompts(op.Limits{KV: kv})
}

// prompts returns some of the given prompt lengths: all where a row's kind picks its arithmetic, and otherwise one.
func (s suite) prompts(kv op.Float, lengths ...int) []int {
	if s.roundsPrompts(kv) {
		return lengths
	}
	return []int{pick(s, lengths...)}
}

// roundings bounds the relative error of n float32 operations in a chain. A sum of n terms, in
// any order, is within this share of the sum of their sizes.
func roundings(n int) float64 { return float64(n) * unit / (1 - float64(n)*unit) }

var parts = []struct {
	name string
	test func(suite)
}{
	{"embed", testEmbed},
	{"select", testSelect},
	{"place", testPlace},
	{"exchange", testExchange},
	{"trade", testTrade},
	{"halves", testHalves},
	{"product formats", testFormats},
	{"product row counts", testRowCounts},
	{"product shapes", testShapes},
	{"product extremes", testExtremes},
	{"product rounding", testInputRounding},
	{"product block scales", testBlockScales},
	{"activations", testActivations},
	{"normalize", testNormalize},
	{"cap", testCap},
	{"squares", testSquares},
	{"turn", testTurn},
	{"gate", testGate},
	{"blend", testBlend},
	{"spread", testSpread},
	{"route", testRoute},
	{"experts", testExperts},
	{"head product", testHeadProduct},
	{"attention options", testAttentionOptions},
	{"attention ahead", testAttentionAhead},
	{"latent attention", testLatent},
	{"dealt attention", testDealtAttention},
	{"shared cache", testSharedCache},
	{"pick", testPick},
	{"repick", testRepick},
	{"picked attention", testPickedAttention},
	{"picked latents", testPickedLatents},
	{"bare latents", testBareLatents},
	{"pool", testPool},
	{"merge", testMerge},
	{"convolve", testConvolve},
	{"delta", testDelta},
	{"scan", testScan},
	{"shelves", testShelves},
	{"modulate", testModulate},
	{"unfold", testUnfold},
	{"fold", testFold},
	{"moments", testMoments},
	{"joint attention", testJointAttention},
	{"angles", testAngles},
	{"attention", testAttention},
	{"cache rounding", testCacheRounding},
	{"sampling", testSampling},
	{"distribution", testDistribution},
	{"constraints", testConstraints},
	{"export", testExport},
	{"damaged logits", testDamagedLogits},
	{"damaged weights", testDamagedWeights},
	{"model", testModel},
	{"guests", testGuests},
	{"lent latents", testLentLatents},
	{"held weights", testHeldWeights},
	{"allocations", testAllocations},
	{"bad programs", testBadPrograms},
	{"bad steps", testBadSteps},
	{"failed loads", testFailedLoads},
}

// Run holds a device to the reference. Twins, such as the same device with other thread
// counts, must give the same bits as it does. With -short the suite is light enough for an emulator.
func Run(t *testing.T, device op.Device, twins ...op.Device) { RunSome(t, nil, device, twins...) }

// RunSome is Run for the named parts of the suite, or all if there are no names.
func RunSome(t *testing.T, names []string, device op.Device, twins ...op.Device) {
	s, ran := suite{T: t, devices: append([]op.Device{device}, twins...)}, 0
	for _, part := range parts {
		if names == nil || slices.Contains(names, part.name) {
			s.run(part.name, part.test)
			ran++
		}
	}
	if ran < len(names) {
		t.Errorf("only %d of %q are parts of the suite", ran, names)
	}
}

// suite is one test, with noise that depends on its name alone.
type suite struct {
	*testing.T
	*rand.Rand
	devices []op.Device
	// overlaps has stories run their long steps in halves.
	overlaps bool
}

func (s suite) run(name string, test func(suite)) {
	s.Run(name, func(t *testing.T) {
		seed := crc64.Checksum([]byte(t.Name()), crc64.MakeTable(crc64.ISO))
		test(suite{t, rand.New(rand.NewPCG(seed, 0)), s.devices, s.overlaps})
	})
}

// effort returns the first value, or with -short the second.
func effort[T any](full, short T) T {
	if testing.Short() {
		return short
	}
	return full
}

// swept adds some slow cases to the quick ones: all if EXOC_SWEEP is set, none with -short, and otherwise the last and one more.
func swept[T any](s suite, quick, slow []T) []T {
	if last := len(slow) - 1; os.Getenv("EXOC_SWEEP") == "" {
		slow = []T{pick(s, slow[:last]...), slow[last]}
	}
	return effort(slices.Concat(quick, slow), quick)
}

func pick[T any](s suite, options ...T) T { return options[s.IntN(len(options))] }

func fill[T any](n int, element func(i int) T) []T {
	all := make([]T, n)
	for i := range all {
		all[i] = element(i)
	}
	return all
}

func repeat[T any](n int, x T) []T { return fill(n, func(int) T { return x }) }

func (s suite) uniform(n int, low, high float32) []float32 {
	return fill(n, func(int) float32 { return low + (high-low)*s.Float32() })
}

// multiples returns multiples of a step, from -most to most steps.
func (s suite) multiples(n, most int, step float32) []float32 {
	return fill(n, func(int) float32 { return float32(s.IntN(2*most+1)-most) * step })
}

func rowOf[T any](all []T, i, width int) []T { return all[i*width:][:width] }
