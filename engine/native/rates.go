package native

// This file has every constant of the model by which speeds and memory are predicted. Times are in seconds.

// Typical figures for a device that nobody has measured, which need only be right to within a factor of two or so.
const (
	coreRate, cpuRate     = 12e9, 100e9 // bytes a second that a core reads, and that all do together
	unifiedRate, cardRate = 400e9, 800e9
)

func (s Seat) typicalRate() float64 {
	switch {
	case s.onCPU():
		return min(coreRate*float64(s.Threads), cpuRate)
	case s.GPU.Info.Unified:
		return unifiedRate
	}
	return cardRate
}

// habits is what a kind of device costs beside reading weights.
type habits struct {
	// block is for the small ops and the launches of an attention or an MLP. handOff is to the host and back, at each exchange.
	block, handOff float64
	// intensity is its multiply-adds for each byte that it can read in that time, if they were not measured.
	intensity float64
	// runtime is the bytes that its driver takes of a rank's memory.
	runtime int64
}

func habitsOf(device string) habits {
	switch device {
	case "metal":
		return habits{block: 25e-6, handOff: 50e-6, intensity: 15, runtime: 256 << 20}
	case "cuda":
		return habits{block: 12e-6, handOff: 50e-6, intensity: 50, runtime: 128 << 20}
	}
	return habits{block: 8e-6, intensity: 6}
}

func (s Seat) habits() habits {
	if s.onCPU() {
		return habitsOf(cpuDevice)
	}
	return habitsOf(s.GPU.Kind)
}

const (
	// A CPU takes so much longer over a multiply-add with wider weights than 4 bits.
	wideCodesWork, floatWork = 1.65, 2.4
	// rankSkew is how much later than its due the last rank of a stage comes to an exchange.
	rankSkew = 1.04

	// What a rank's own core spends on each message, and on each byte that it seals and opens, or only copies.
	socketMessage, rdmaMessage = 4e-6, 1e-6
	sealedByte, plainByte      = 1 / 2e9, 1 / 10e9
	// wakeUp is for a rank that has waited long enough to sleep, and for one that forwards another's link.
	wakeUp = 80e-6
	// sampleGathers is the exchanges of a draw: two if it is greedy, and about four if not.
	sampleGathers = 3
	// unhidden is the part of a prompt's exchanges, or of its work if that is less, which the other does not hide.
	unhidden = 0.2

	// Speeds are those of a token at typicalDepth, and of a prompt of typicalPrompt, which a pipeline reads in pipelineChunks.
	typicalDepth, typicalPrompt, pipelineChunks = 256, 2048, 16
)

// What a rank's process takes beyond its programs and rankOverhead, in bytes.
const (
	processBytes = 24 << 20
	// threadBytes is a stack and the slabs that it loads through, and linkBytes the buffers of a link and of the sums over it.
	threadBytes, linkBytes = 2 << 20, 6 << 20
	// matrixBytes is for each in the headers, recordedBytes for each in another rank's program, and tokenBytes for each of the tokenizer's.
	matrixBytes, recordedBytes, tokenBytes = 2 << 10, 256, 512
	// turningBytes is for matrices that are stored transposed.
	turningBytes = 320 << 20
	// A plan leaves leastSlack, and one part in slackParts, for what a launch finds otherwise: free memory, a GPU's features, the last tokens.
	leastSlack, slackParts = 4 << 20, 100
)
