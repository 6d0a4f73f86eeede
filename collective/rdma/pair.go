package rdma

// #include <stdlib.h>
// #include "channel.h"
import "C"

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// pair is a queue pair with its completion queue and its memory.
type pair struct {
	library *library
	port    port
	framed  bool
	end     end

	mapping, memory []byte
	mr, cq, qp      handle
	channel         *C.Channel
}

// site tells a peer where a port is, and what it asks for.
type site struct {
	LinkLayer  uint8
	Unreliable bool
	LID        uint16
	MTU        uint32
	GID        [16]byte
	Shape      shape
}

// end tells a peer of one queue pair.
type end struct {
	Number, PSN uint32
	Epoch       uint64
	Shape       shape
}

// place gives the offset in a mapping of a region that starts on one of Apple's pages, and lies within one 4 GiB bank:
// Thunderbolt receives at the wrong place in one that does not. The mapping is a page more than twice as long.
func place(mapping, size uint64) uint64 {
	start := (mapping + applePage - 1) / applePage * applePage
	if last := start + size - 1; last/bank != start/bank {
		start = last / bank * bank
	}
	return start - mapping
}

const applePage, bank = 16 << 10, 4 << 30

// create takes the pair as far as it can go without its peer. After a failure it must still be destroyed.
func (p *pair) create(s shape, unreliable bool) (err error) {
	l, access := p.library, C.ACCESS_LOCAL_WRITE
	if p.framed { // which can do nothing remote, but refuses less
		access |= C.ACCESS_REMOTE_WRITE | C.ACCESS_REMOTE_READ
	}
	size := (s.bytes() + applePage - 1) / applePage * applePage
	if p.mapping, err = unix.Mmap(-1, 0, int(2*size+applePage), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE); err != nil {
		return fmt.Errorf("map %d bytes: %w", size, err)
	}
	p.memory = p.mapping[place(uint64(uintptr(unsafe.Pointer(&p.mapping[0]))), size):][:size]
	if p.mr, err = l.registerMR.call(p.port.pd, uintptr(unsafe.Pointer(&p.memory[0])), uintptr(size), uintptr(access)); err != nil {
		return fmt.Errorf("it cannot register %d bytes (%w); raise `ulimit -l`, or end other programs that use it", size, err)
	}

	requests := s.requests(p.framed)
	initial := C.QpInitAttr{qp_type: C.QPT_RC, cap: C.QpCap{C.uint32_t(requests), C.uint32_t(requests), 1, 1, 0}}
	if unreliable {
		initial.qp_type = C.QPT_UC
	}
	if p.cq, err = l.createCQ.call(p.port.context, uintptr(min(2*requests, maxFrames+1)), 0, 0); err == nil {
		initial.send_cq, initial.recv_cq = (*C.Cq)(p.cq), (*C.Cq)(p.cq)
		p.qp, err = l.createQP.call(p.port.pd, uintptr(unsafe.Pointer(&initial)), 0, 0)
	}
	if err != nil {
		return fmt.Errorf("it gives no more queues (%w; its limit is %d); end other programs that use it, or restart the machine",
			err, p.port.limits.max_qp)
	}

	var granted C.QpAttr
	if err := check(l.queryQP(p.qp, &granted, C.QP_CAP, &initial)); err != nil {
		return fmt.Errorf("query a queue pair: %w", err)
	}
	requests = uint32(min(granted.cap.max_send_wr, granted.cap.max_recv_wr))
	if requests < leastShape.depth() {
		return fmt.Errorf("its queues hold %d requests, and %d are needed", requests, leastShape.depth())
	}
	var random [12]byte
	rand.Read(random[:])
	p.end = end{
		Number: uint32((*C.Qp)(p.qp).qp_num), PSN: binary.LittleEndian.Uint32(random[8:]) >> 8,
		Epoch: binary.LittleEndian.Uint64(random[:]), Shape: s.fit(size, requests, p.framed),
	}
	return p.modify(&C.QpAttr{qp_state: C.QPS_INIT, port_num: C.uint8_t(p.port.number), qp_access_flags: C.uint32_t(access)}, C.TO_INIT)
}

// join aims the pair at its peer, and posts its receives.
func (p *pair) join(there site, peer end, unreliable bool) error {
	attributes := C.QpAttr{
		qp_state: C.QPS_RTR, path_mtu: min(p.port.attributes.active_mtu, C.uint32_t(there.MTU)),
		dest_qp_num: C.uint32_t(peer.Number), rq_psn: C.uint32_t(peer.PSN), sq_psn: C.uint32_t(p.end.PSN),
		ah_attr: C.AhAttr{dlid: C.uint16_t(there.LID), port_num: C.uint8_t(p.port.number)},
	}
	if route := &attributes.ah_attr.grh; p.port.linkLayer() != infiniBand {
		attributes.ah_attr.is_global = 1
		*(*[16]byte)(unsafe.Pointer(&route.dgid)) = there.GID
		route.sgid_index, route.hop_limit = C.uint8_t(p.port.gids[p.port.gid]), 64
		if p.framed {
			route.hop_limit = 1
		}
	}
	var toReceive, toSend int32 = C.TO_RTR, C.TO_RTS
	if !unreliable {
		toReceive, toSend = toReceive|C.RC_TO_RTR, toSend|C.RC_TO_RTS
		attributes.max_rd_atomic, attributes.max_dest_rd_atomic, attributes.min_rnr_timer = 1, 1, 12
		attributes.timeout, attributes.retry_cnt, attributes.rnr_retry = 14, 7, 7
	}
	if err := p.modify(&attributes, toReceive); err != nil {
		return err
	}
	attributes.qp_state = C.QPS_RTS
	if err := p.modify(&attributes, toSend); err != nil {
		return err
	}

	p.end.Shape = p.end.Shape.common(peer.Shape)
	p.channel = (*C.Channel)(C.calloc(1, C.sizeof_Channel))
	*p.channel = C.Channel{
		qp: (*C.Qp)(p.qp), cq: (*C.Cq)(p.cq), memory: (*C.uint8_t)(&p.memory[0]), lkey: (*C.Mr)(p.mr).lkey,
		window: C.uint32_t(p.end.Shape.Window), slot: C.uint32_t(p.end.Shape.Slot), framed: C.bool(p.framed),
		epoch: C.uint64_t(p.end.Epoch), peer_epoch: C.uint64_t(peer.Epoch),
	}
	if err := check(int32(C.exoc_rdma_arm(p.channel))); err != nil {
		return fmt.Errorf("it takes no receives (%w); restart the machine", err)
	}
	return nil
}

func (p *pair) modify(attributes *C.QpAttr, mask int32) error {
	err := check(p.library.modifyQP(p.qp, attributes, mask))
	advice := "check that both ends are on one network"
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.EINVAL):
		advice = "give each end's interface its own IPv4 address, and turn off any bridge over it, such as Thunderbolt Bridge"
	case errors.Is(err, syscall.ETIMEDOUT):
		advice = "the peer's address is not on this cable or network; check which port leads to it"
	case errors.Is(err, syscall.EBUSY):
		advice = "a program that crashed still holds it; restart the machine"
	}
	return fmt.Errorf("it cannot connect from %s (%w); %s", p.port.gid, err, advice)
}

// destroy keeps to the order that Apple's driver needs. Memory that the device may still write stays mapped.
func (p *pair) destroy() error {
	C.free(unsafe.Pointer(p.channel))
	for _, step := range []struct {
		object  handle
		destroy func(handle) int32
	}{{p.qp, p.library.destroyQP}, {p.mr, p.library.deregisterMR}, {p.cq, p.library.destroyCQ}} {
		if step.object == nil {
			continue
		}
		if err := check(step.destroy(step.object)); err != nil {
			return fmt.Errorf("it does not let go of a queue (%w); restart the machine", err)
		}
	}
	if p.mapping == nil {
		return nil
	}
	return unix.Munmap(p.mapping)
}

// write and read move some bytes, or none, and never wait.

func (p *pair) write(data []byte) (int, error) {
	return moved(C.exoc_rdma_write(&p.channel.stream, (*C.uint8_t)(unsafe.SliceData(data)), C.size_t(len(data))))
}

func (p *pair) read(data []byte) (int, error) {
	var at *C.uint8_t
	n, err := moved(C.exoc_rdma_peek(&p.channel.stream, &at))
	n = copy(data, unsafe.Slice((*byte)(at), n))
	C.exoc_rdma_consume(&p.channel.stream, C.size_t(n))
	return n, err
}

func moved(result C.ptrdiff_t) (int, error) { return int(max(result, 0)), check(int32(min(result, 0))) }

func (p *pair) sending() bool { return bool(C.exoc_rdma_sending(p.channel)) }
func (p *pair) doze() int     { return int(C.exoc_rdma_doze(&p.channel.stream, false)) }
