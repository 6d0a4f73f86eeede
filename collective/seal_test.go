package collective

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

const recordOverhead = 4 + 16

// tapped returns a rank of two on a sealed link, and the bare socket at its far end.
func tapped(t testing.TB, rank int, secret []byte) (*Group, io.ReadWriteCloser) {
	links, err := Wire(2, TCP)
	if err != nil {
		t.Fatal(err)
	}
	links[rank][1-rank].Secret = secret
	g, err := Open(rank, links[rank], Options{Timeout: patience})
	far := links[1-rank][rank].Socket
	if err = errors.Join(err, unix.SetNonblock(int(far.Fd()), false)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = g.Close(), far.Close() })
	return g, far
}

// records returns what a rank puts on the wire for some messages.
func records(t testing.TB, rank int, secret []byte, messages ...string) (all [][]byte) {
	g, far := tapped(t, rank, secret)
	for _, m := range messages {
		record := make([]byte, len(m)+recordOverhead)
		if err := g.Send(1-rank, []byte(m)); err != nil {
			t.Fatal(err)
		} else if _, err := io.ReadFull(far, record); err != nil {
			t.Fatal(err)
		}
		all = append(all, record)
	}
	return all
}

// receiveOf has rank 1 read some bytes from a wire that brings these, and then ends.
func receiveOf(t testing.TB, secret, wire []byte, n int) ([]byte, error) {
	g, far := tapped(t, 1, secret)
	if _, err := far.Write(wire); err != nil || far.Close() != nil {
		t.Fatal(err)
	}
	got := make([]byte, n)
	return got, g.Receive(0, got)
}

func TestOnlyThePeersOwnRecordsOpen(t *testing.T) {
	const one, two = "the first secret", "and a second one"
	secret := noise(1, SecretBytes)
	own := records(t, 0, secret, one, two)
	whole := slices.Concat(own...)
	if got, err := receiveOf(t, secret, whole, 32); string(got) != one+two || err != nil || bytes.Contains(whole, []byte("secret")) {
		t.Fatalf("the wire %q gives %q, %v", whole, got, err)
	}
	wires := map[string][]byte{
		"repeated":      slices.Concat(own[0], own[0]),
		"swapped":       slices.Concat(own[1], own[0]),
		"another epoch": slices.Concat(records(t, 0, noise(2, SecretBytes), one, two)...),
		"reflected":     slices.Concat(records(t, 1, secret, one, two)...),
	}
	for i := range own[0] {
		damaged := slices.Clone(whole)
		damaged[i] ^= 1 << (i % 8)
		wires[fmt.Sprint("a bit of byte ", i)] = damaged
	}
	for name, wire := range wires {
		if _, err := receiveOf(t, secret, wire, 32); !errors.Is(err, ErrForeign) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestKeysChangeAfterManyRecords(t *testing.T) {
	d := direction{secret: noise(1, SecretBytes), name: "up", records: recordsAKey}
	d.next()
	key, _ := hkdf.Expand(sha256.New, d.secret, "exoc link up 1", 16)
	block, _ := aes.NewCipher(key)
	aead, _ := cipher.NewGCM(block)
	if _, err := aead.Open(nil, []byte{2: recordsAKey >> 16, 11: 0}, d.aead.Seal(nil, d.nonce[:], []byte("x"), nil), nil); err != nil {
		t.Error(err)
	}
}

func FuzzRecords(f *testing.F) {
	const message = "a message"
	secret := noise(1, SecretBytes)
	f.Add(records(f, 0, secret, message)[0])
	f.Fuzz(func(t *testing.T, wire []byte) {
		if got, err := receiveOf(t, secret, wire[:min(len(wire), 4096)], len(message)); err == nil && string(got) != message {
			t.Errorf("%q opens as %q", wire, got)
		}
	})
}
