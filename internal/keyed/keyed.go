// Package keyed makes mutual TLS from a shared secret.
package keyed

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
)

// TLS serves both ends of a connection. Each proves that it holds the one key pair that follows from 32 secret bytes.
// A handshake with an end that holds another fails with the error given.
func TLS(seed []byte, otherKey error) (*tls.Config, error) {
	private := ed25519.NewKeyFromSeed(seed)
	public, blank := private.Public().(ed25519.PublicKey), new(x509.Certificate)
	certificate, err := x509.CreateCertificate(rand.Reader, blank, blank, public, private)
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // there are no authorities and no names to check, only the public key
		VerifyConnection: func(s tls.ConnectionState) error {
			if !public.Equal(s.PeerCertificates[0].PublicKey) {
				return otherKey
			}
			return nil
		},
	}, err
}
