package standin

import (
	"golang.org/x/sys/unix"
)

// allocation is memory whose handle is its address on the card, which the host cannot follow.
type allocation struct {
	memory []byte
}

const (
	deviceMemory = "device memory"
	hostMemory   = "host memory"
)

var memoryFunctions = functions{
	"cuMemGetInfo_v2": func(c *call) {
		c.out(0, c.free())
		c.out(1, uint64(c.card.Memory))
	},
	"cuMemAlloc_v2": func(c *call) {
		if c.in(1) > c.free() {
			c.result = "CUDA_ERROR_OUT_OF_MEMORY"
			return
		}
		c.out(0, c.create(deviceMemory, &allocation{poisoned(c.in(1))}))
	},
	"cuMemHostAlloc": func(c *call) {
		require(c.is(2, "CU_MEMHOSTALLOC_DEVICEMAP"), "the flags are %#x, not those of mapped memory", c.in(2))
		memory := poisoned(c.in(1))
		c.create(hostMemory, &allocation{memory})
		c.out(0, addressOf(&memory[0]))
	},
	"cuMemHostGetDevicePointer_v2": func(c *call) {
		require(c.in(2) == 0, "the flags are not 0")
		c.out(0, c.mapped(c.in(1)))
	},
	"cuMemFree_v2": func(c *call) {
		c.synchronize()
		c.destroy(deviceMemory, c.in(0))
	},
	"cuMemFreeHost": func(c *call) {
		c.synchronize()
		c.destroy(hostMemory, c.mapped(c.in(0)))
	},
	"cuMemcpyHtoDAsync_v2": func(c *call) {
		into, from := c.memoryAt(c.in(0)), bytesAt(c.in(1), int(c.in(2)))
		require(len(from) <= len(into), "%d bytes do not fit the %d that are left of the allocation", len(from), len(into))
		c.enqueue(c.liveStream(3), func() { copy(into, from) }) // the source is read late, as it may be
	},
	"cuMemcpyDtoHAsync_v2": func(c *call) {
		into, from := bytesAt(c.in(0), int(c.in(2))), c.memoryAt(c.in(1))
		require(len(into) <= len(from), "%d bytes are more than the %d that are left of the allocation", len(into), len(from))
		c.enqueue(c.liveStream(3), func() { copy(into, from) })
	},
}

func poisoned(size uint64) []byte {
	memory, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require(err == nil, "allocate %d bytes: %v", size, err)
	memory[0] = 0xff
	for done := 1; done < len(memory); done *= 2 {
		copy(memory[done:], memory[:done])
	}
	return memory
}

func (c *call) free() uint64 {
	free := uint64(c.card.Memory)
	for _, o := range c.objects {
		if o.kind == deviceMemory && o.card == c.card {
			free -= uint64(len(o.value.(*allocation).memory))
		}
	}
	return free
}

// mapped returns the card's address for the host's.
func (c *call) mapped(host uint64) uint64 {
	for address, o := range c.objects {
		if o.kind == hostMemory && addressOf(&o.value.(*allocation).memory[0]) == host {
			return address
		}
	}
	panic(misuse("the pointer is not to pinned memory"))
}

// memoryAt returns the rest of the allocation that an address is in, or just after.
func (c *call) memoryAt(address uint64) []byte {
	offset := address % handleStep
	o := c.objects[address-offset]
	require(o != nil && (o.kind == deviceMemory || o.kind == hostMemory), "%#x is in no allocation", address)
	memory := find[*allocation](c, o.kind, address-offset).memory
	require(offset <= uint64(len(memory)), "%#x is in no allocation", address)
	return memory[offset:]
}
