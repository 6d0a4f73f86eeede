package collective

// #include <stdlib.h>
// #include "link.h"
// extern void exocEncrypt(void *, uint8_t *, uint8_t *, size_t);
// extern bool exocDecrypt(void *, uint8_t *, size_t);
import "C"

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"syscall"
	"unsafe"

	pointer "github.com/mattn/go-pointer"
)

// SecretBytes is the size of a Link's Secret.
const SecretBytes = 32

// recordsAKey keeps what one key encrypts within the bound that TLS 1.3 sets for AES-GCM.
const recordsAKey = 1 << 22

// direction is one way of a sealed link. A record's number is its nonce, and is never sent.
type direction struct {
	secret  []byte
	name    string
	records uint64
	aead    cipher.AEAD
	nonce   [12]byte
}

// next readies the key and the nonce of a record. None of its calls fails for keys of this size.
func (d *direction) next() {
	if d.records%recordsAKey == 0 {
		key, _ := hkdf.Expand(sha256.New, d.secret, fmt.Sprint("exoc link ", d.name, " ", d.records/recordsAKey), 16)
		block, _ := aes.NewCipher(key)
		d.aead, _ = cipher.NewGCM(block)
	}
	binary.LittleEndian.PutUint64(d.nonce[:], d.records)
	d.records++
}

type ciphers struct{ out, in direction }

func newSeal(secret []byte, first bool) (*C.Seal, error) {
	if len(secret) != SecretBytes {
		return nil, fmt.Errorf("its secret has %d bytes, not %d", len(secret), SecretBytes)
	}
	c := &ciphers{direction{secret: secret, name: "up"}, direction{secret: secret, name: "down"}}
	if !first {
		c.out, c.in = c.in, c.out
	}
	seal := (*C.Seal)(C.calloc(1, C.sizeof_Seal))
	if seal == nil {
		return nil, syscall.ENOMEM
	}
	seal.cipher, seal.encrypt, seal.decrypt = pointer.Save(c), (*[0]byte)(C.exocEncrypt), (*[0]byte)(C.exocDecrypt)
	return seal, nil
}

func freeSeal(seal *C.Seal) {
	if seal != nil {
		pointer.Unref(seal.cipher)
		C.free(unsafe.Pointer(seal))
	}
}

func bytesAt(first *C.uint8_t, n C.size_t) []byte { return unsafe.Slice((*byte)(first), n) }

//export exocEncrypt
func exocEncrypt(handle unsafe.Pointer, to, from *C.uint8_t, n C.size_t) {
	d := &pointer.Restore(handle).(*ciphers).out
	d.next()
	d.aead.Seal(bytesAt(to, n+C.RECORD_TAG)[:0], d.nonce[:], bytesAt(from, n), nil)
}

//export exocDecrypt
func exocDecrypt(handle unsafe.Pointer, record *C.uint8_t, n C.size_t) C.bool {
	d, sealed := &pointer.Restore(handle).(*ciphers).in, bytesAt(record, n+C.RECORD_TAG)
	d.next()
	_, err := d.aead.Open(sealed[:0], d.nonce[:], sealed, nil)
	return err == nil
}
