package meet

import (
	"bytes"
	"encoding/json"
	"net"
	"testing"
)

type addressed struct{ net.Conn }

func (addressed) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

// Whatever is let in must be safe to index by.
func FuzzGreeting(f *testing.F) {
	for _, p := range []purpose{forControl, forPassage} {
		seed, _ := json.Marshal(greeting{protocol, "job", 3, "", &card{Rank: 2, Devices: []string{"a", "b", ""}}, 0, p, 1, false})
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m := &meeting{Config: Config{Size: 3, Job: "job", Devices: make([]string, 3)}, cards: make([]*card, 3), pairs: make([]pair, 3)}
		var g greeting
		if hear(bytes.NewReader(data), &g) != nil || m.admit(g, addressed{}) != nil {
			return
		}
		if g.Job != "job" || g.From.Rank == 0 || m.cards[g.From.Rank] != g.From {
			t.Errorf("%s was let in", data)
		}
		m.device(g.From, g.Forwarded)
		m.routes(m.hop(0, g.Towards))
	})
}
