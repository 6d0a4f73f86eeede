package members

import (
	"bytes"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/hashicorp/mdns"
	"github.com/miekg/dns"
)

func TestEveryTypoInAKeyIsCaught(t *testing.T) {
	for i := range len(storedKey) {
		for c := byte('!'); c <= '~'; c++ {
			typed := storedKey[:i] + string(c) + storedKey[i+1:]
			_, err := parseKey(" " + typed + "\r\n")
			expect(t, "whether "+typed+" is taken", err == nil, strings.EqualFold(typed, storedKey))
		}
	}
}

func TestAddresses(t *testing.T) {
	for text, want := range map[string]string{
		"mac.local": "mac.local 52414", " 10.0.0.1:7 ": "10.0.0.1 7", "fd00::1": "fd00::1 52414", "[fd00::1]": "fd00::1 52414", "[fd00::1]:7": "fd00::1 7",
		"": "", ":7": "", "mac:0": "", "mac:": "", "mac:65536": "", "http://mac": "", "http://mac:7": "", "a,b": "",
	} {
		got := ""
		if p, err := parsePeer(text); err == nil {
			got = fmt.Sprint(p.host, " ", p.port)
		}
		expect(t, "the peer "+text, got, want)
	}
	for text, want := range map[string]binding{
		"": {port: noPort}, "0.0.0.0:7": {port: 7}, ":7": {port: 7}, "::": {port: noPort}, "localhost": {host: loopback, port: noPort}, "OFF": offBinding,
	} {
		got, err := parseListen(text)
		check(t, err)
		expect(t, "the binding of "+text, got, want)
	}
	_, err := parseListen("52414")
	expectError(t, err, "not valid")
}

func FuzzParsers(f *testing.F) {
	zone, err := mdns.NewMDNSService("RUN", service, "", "RUN.local.", 7, []net.IP{{10, 0, 0, 1}}, []string{""})
	check(f, err)
	answer, err := (&dns.Msg{Answer: zone.Records(dns.Question{Name: serviceName, Qtype: dns.TypePTR})}).Pack()
	check(f, err)
	expect(f, "the answer", fmt.Sprint(parseAnswer(answer)), "RUN[10.0.0.1:7]")
	for _, seed := range []string{string(answer), storedKey, "[fd00::1]:7", "\x00\x0e{\"Protocol\":1}"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if k, err := parseKey(string(data)); err == nil {
			expect(t, "the key", k.String(), strings.ToLower(strings.TrimSpace(string(data))))
		}
		if p, err := parsePeer(string(data)); err == nil && (p.host == "" || p.port == 0) {
			t.Errorf("the peer is %v", p)
		}
		_, addresses := parseAnswer(data)
		for _, at := range addresses {
			expect(t, "whether an answer leads to this machine or to no port", at.Addr().IsLoopback() || at.Port() == 0, false)
		}
		_, _ = parseListen(string(data))
		_, _ = readGreeting(bytes.NewReader(data))
	})
}
