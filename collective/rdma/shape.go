package rdma

// #include "channel.h"
import "C"

import (
	"fmt"
	"math/bits"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	frame     = C.FRAME
	maxFrames = 4095       // in a queue of Apple's
	maxRegion = 16_384_000 // Apple's limit, and plenty elsewhere
	mostLinks = 32
	ringBytes = 48 << 10 // what a driver may lock for a queue pair's own rings
)

// shape is how many messages of data may be on their way, and the most bytes in each. Both are powers of two.
type shape struct{ Window, Slot uint32 }

var leastShape = shape{C.RECEIPTS, frame}

func (s shape) depth() uint32        { return s.Window + C.RECEIPTS }
func (s shape) bytes() uint64        { return 2 * uint64(s.depth()) * uint64(s.Slot) }
func (s shape) common(o shape) shape { return shape{min(s.Window, o.Window), min(s.Slot, o.Slot)} }

// requests is the room that a queue needs. Thunderbolt counts frames.
func (s shape) requests(framed bool) uint32 {
	if framed {
		return s.depth() * (s.Slot / frame)
	}
	return s.depth()
}

// fit shrinks a shape to some memory and some room in a queue, or as far as it goes.
func (s shape) fit(bytes uint64, requests uint32, framed bool) shape {
	for s != leastShape && (s.bytes() > bytes || s.requests(framed) > requests) {
		if s.Slot > frame && s.depth() <= requests && (s.Slot > 4*frame || s.Window <= 8) {
			s.Slot /= 2
		} else if s.Window > leastShape.Window {
			s.Window /= 2
		} else {
			s.Slot = frame
		}
	}
	return s
}

// lockable is each link's part of the memory that Linux lets this process lock.
func lockable() uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // 0 gives the least shape
	return max(limit.Cur/mostLinks, ringBytes) - ringBytes
}

// wishedShape reads the settings. Reports differ on which sizes Thunderbolt carries safely.
func wishedShape() (s shape, err error) {
	if s.Window, err = setting("EXOC_RDMA_WINDOW", 32, leastShape.Window, C.MAX_WINDOW); err == nil {
		s.Slot, err = setting("EXOC_RDMA_SLOT", 64<<10, leastShape.Slot, 512<<10)
	}
	return s, err
}

func setting(name string, usual, least, most uint32) (uint32, error) {
	text := os.Getenv(name)
	if text == "" {
		return usual, nil
	}
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil || bits.OnesCount64(n) != 1 || uint32(n) < least || uint32(n) > most {
		return 0, fmt.Errorf("%s is %q; set it to a power of two from %d to %d", name, text, least, most)
	}
	return uint32(n), nil
}
