package members

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strings"
)

// key is a cluster's. It is written as 32 letters and digits, which include a check against typos.
type key [16]byte

var (
	keyEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567")
	errMistyped = errors.New("the cluster key is mistyped or cut short; copy its 32 letters and digits again from the line that a node printed")
)

func newKey() (k key) {
	rand.Read(k[:])
	return k
}

func parseKey(text string) (k key, err error) {
	text = strings.ToLower(strings.TrimSpace(text))
	bytes, _ := keyEncoding.DecodeString(text) // what does not decode differs below
	if copy(k[:], bytes); k.String() != text {
		return key{}, errMistyped
	}
	return k, nil
}

func (k key) String() string {
	return keyEncoding.EncodeToString(binary.LittleEndian.AppendUint32(k[:], crc32.ChecksumIEEE(k[:])))
}

func (k key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

func (k *key) UnmarshalText(text []byte) (err error) {
	*k, err = parseKey(string(text))
	return err
}

// derive returns 32 bytes that tell nothing of the key, nor of those for another purpose.
func (k key) derive(purpose string) []byte {
	mac := hmac.New(sha256.New, k[:])
	mac.Write([]byte("exoc cluster " + purpose))
	return mac.Sum(nil)
}
