package members

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"time"

	"exoc/internal/wait"
)

// visitTimeout gives a node that has only just taken its folder the time to listen.
const visitTimeout = 5 * time.Second

// Visit returns a client that reaches, at "https://node/", the node that is running with a Dir, or nil if none is.
// It works even if that node's Listen is "off".
func Visit(ctx context.Context, dir string) (*http.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, visitTimeout)
	defer cancel()
	for {
		if held, err := isHeld(dir); !held {
			return nil, err
		}
		client, err := knock(ctx, dir)
		if err == nil {
			return client, nil
		} else if errors.Is(err, errOtherProtocol) || !wait.For(ctx, beat/4) {
			return nil, fmt.Errorf("a node runs with %s but cannot be used: %w; restart `exoc serve`", dir, err)
		}
	}
}

func isHeld(dir string) (bool, error) {
	lock := lockOf(dir)
	if _, err := os.Stat(lock.Path()); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if free, err := lock.TryRLock(); err != nil || !free {
		return err == nil, err
	}
	return false, lock.Unlock()
}

func knock(ctx context.Context, dir string) (*http.Client, error) {
	s, err := readState(dir)
	if err != nil {
		return nil, err
	}
	d, err := newDialer(s.Key, greeting{Protocol: Protocol})
	if err != nil {
		return nil, err
	}
	conn, err := d.dialNode(ctx, ctx, s.ID, s.Door, forHTTP1)
	if err != nil {
		return nil, err
	}
	conn.Close()
	return &http.Client{Transport: newTransport(func(ctx context.Context) (net.Conn, error) {
		return d.dialNode(ctx, context.Background(), s.ID, s.Door, forHTTP2)
	})}, nil
}
