package meet

import (
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"

	"exoc/internal/keyed"
)

const (
	minKey    = 16
	keyAdvice = "make a key with `export EXOC_KEY=$(openssl rand -hex 32)`, and give every rank that same value"
)

// keyRounds slow down guessing, which anyone who has seen the public key can try.
var keyRounds = 1 << 16

// ErrNoKey means that ranks cannot meet without a key.
var ErrNoKey = errors.New("EXOC_KEY is not set")

var errOtherKey = errors.New("its EXOC_KEY is another; give every rank the same value")

func checkKey(key string) error {
	if len(key) < minKey {
		return fmt.Errorf("EXOC_KEY has %d characters, and fewer than %d are not safe; %s", len(key), minKey, keyAdvice)
	}
	return nil
}

// credentials serve both ends of a connection.
func credentials(key string) (*tls.Config, error) {
	seed, err := pbkdf2.Key(sha256.New, key, []byte("exoc ranks"), keyRounds, ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	return keyed.TLS(seed, errOtherKey)
}

// secretOf is known only to the two ends of one connection.
func secretOf(conn *tls.Conn) ([]byte, error) {
	state := conn.ConnectionState()
	return state.ExportKeyingMaterial("EXPORTER-exoc-link", nil, 32)
}
