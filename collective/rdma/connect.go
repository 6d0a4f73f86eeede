package rdma

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	attempts = 4
	pause    = 50 * time.Microsecond
)

// patience is how long a device may do nothing.
var patience = time.Second

// handshake is one end's part in connecting. Each step ends in a swap, so both ends fail together.
type handshake struct {
	Config
	library     *library
	port        port
	here, there site
	broken      bool // Talk has failed
}

func connect(c Config, load func() (*library, error)) (*Queue, error) {
	h := &handshake{Config: c}
	var err error
	if h.library, err = load(); err == nil {
		err = h.settle()
	}
	var p *pair
	if err = swap(h, h.here, &h.there, err); err == nil {
		p, err = h.makeWorkingPair()
	}
	if err == nil {
		return newQueue(p, c.Socket), nil
	}
	if h.port.device != nil {
		h.library.release(h.port)
	}
	return nil, err
}

// settle chooses the port, and the largest shape that it and this process allow.
func (h *handshake) settle() error {
	wished, err := wishedShape()
	if err != nil {
		return err
	}
	service := os.Getenv("EXOC_RDMA_SERVICE")
	if service != "" && service != "uc" && service != "rc" {
		return fmt.Errorf("EXOC_RDMA_SERVICE is %q; set it to rc or uc", service)
	}
	if h.port, err = h.library.claim(h.Device, localAddress(h.Socket)); err != nil {
		return err
	}
	p, framed := h.port, h.port.linkLayer() == thunderbolt
	if framed && service == "rc" {
		return p.blame(errors.New("it has no RC; unset EXOC_RDMA_SERVICE"))
	}
	memory := min(uint64(p.limits.max_mr_size), maxRegion)
	if !framed {
		memory = min(memory, lockable())
	}
	h.here = site{
		LinkLayer: p.linkLayer(), Unreliable: framed || service == "uc", GID: p.gid.As16(),
		LID: uint16(p.attributes.lid), MTU: uint32(p.attributes.active_mtu),
		Shape: wished.fit(memory, min(uint32(p.limits.max_qp_wr), maxFrames), framed),
	}
	return nil
}

// localAddress counts a socket that has no IP address as loopback.
func localAddress(socket int) netip.Addr {
	switch name, _ := unix.Getsockname(socket); name := name.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrFrom4(name.Addr)
	case *unix.SockaddrInet6:
		return netip.AddrFrom16(name.Addr).Unmap()
	}
	return netip.IPv6Loopback()
}

// makeWorkingPair makes pairs until one passes its tests. A new one of Apple's may be dead in one direction, or lose
// large messages.
func (h *handshake) makeWorkingPair() (*pair, error) {
	if h.here.LinkLayer != h.there.LinkLayer {
		return nil, absent("%s is on %s, and the peer's device on %s",
			h.port.name, linkLayers[h.here.LinkLayer], linkLayers[h.there.LinkLayer])
	}
	s := h.here.Shape.common(h.there.Shape)
	for attempt := 1; ; attempt++ {
		p := &pair{library: h.library, port: h.port, framed: h.here.LinkLayer == thunderbolt}
		if err := h.set(p, s); err != nil {
			return nil, errors.Join(err, discard(p))
		}
		// Once one message has come, all stale ones are out of the way of a full queue.
		err := h.agree(p.test(1))
		if err == nil {
			if err = h.agree(p.test(p.fullLoad())); err == nil {
				return p, nil
			}
			s.Slot = frame
		}
		if stuck := discard(p); h.broken || attempt == attempts {
			return nil, errors.Join(err, stuck)
		}
	}
}

// set returns once both ends have posted their receives.
func (h *handshake) set(p *pair, s shape) error {
	unreliable := h.here.Unreliable || h.there.Unreliable
	var peer end
	err := p.create(s, unreliable)
	if err != nil {
		err = h.port.blame(err)
	}
	if err := swap(h, p.end, &peer, err); err != nil {
		return err
	}
	return h.agree(p.join(h.there, peer, unreliable))
}

// fullLoad is enough bytes for a message of the largest size, and on Thunderbolt for a queue full of them.
func (p *pair) fullLoad() int {
	if s := p.end.Shape; p.framed {
		return int(s.depth() * (s.Slot + 2*frame))
	}
	return int(p.end.Shape.Slot)
}

// test sends some bytes each way, which follow from the epochs.
func (p *pair) test(size int) error {
	noise := func(epoch uint64) []byte {
		var seed [32]byte
		binary.LittleEndian.PutUint64(seed[:], epoch)
		data := make([]byte, size)
		_, _ = rand.NewChaCha8(seed).Read(data) // which never fails
		return data
	}
	got := make([]byte, size)
	err := p.trade(noise(uint64(p.channel.peer_epoch)), got)
	if err == nil && !bytes.Equal(got, noise(p.end.Epoch)) {
		err = errors.New("the bytes differ")
	}
	if err != nil {
		return fmt.Errorf("it is wedged, or does not lead to the peer: a test message failed (%w); "+
			"check the cable, or restart the machine", err)
	}
	return nil
}

// trade writes and reads at once.
func (p *pair) trade(out, in []byte) error {
	for last := time.Now(); len(out)+len(in) > 0; {
		late := time.Since(last) > patience
		written, writeErr := p.write(out)
		read, readErr := p.read(in)
		out, in = out[written:], in[read:]
		switch err := cmp.Or(writeErr, readErr); {
		case err != nil:
			return err
		case written+read > 0:
			last = time.Now()
		case late:
			return fmt.Errorf("nothing moved for %v", patience)
		default:
			time.Sleep(pause)
		}
	}
	return nil
}

// agree tells the peer how a step on the device went, and fails if either end did.
func (h *handshake) agree(err error) error {
	if err != nil {
		err = h.port.blame(err)
	}
	return swap(h, false, new(bool), err)
}

type note[T any] struct {
	Body   T
	Absent bool
	Reason [512]byte // empty for success
}

// swap trades the results of a step, and returns the failures of both ends.
func swap[T any](h *handshake, mine T, theirs *T, failure error) error {
	n := note[T]{Body: mine, Absent: errors.Is(failure, ErrAbsent)}
	if failure != nil {
		copy(n.Reason[:], failure.Error())
	}
	out, _ := binary.Append(nil, binary.LittleEndian, &n)
	in := make([]byte, len(out))
	if err := h.Talk(out, in); err != nil {
		h.broken = true
		return err
	}
	_, _ = binary.Decode(in, binary.LittleEndian, &n) // a note has a fixed size
	*theirs = n.Body
	words := strings.ToValidUTF8(unix.ByteSliceToString(n.Reason[:]), "")
	peer := reason{"at the other end: " + words, n.Absent}
	switch {
	case words == "", failure != nil && failure.Error() == words:
		return failure
	case failure == nil:
		return peer
	}
	return fmt.Errorf("%w; %w", failure, peer)
}
