package op

import (
	"bytes"
	"fmt"
)

// Mailbox is rank 0's Group, in which it can also send to itself. So a program's Sends and Receives reach the host.
// With no Group of its own it is alone.
type Mailbox struct {
	Group
	own bytes.Buffer
}

// Rank implements Group.
func (*Mailbox) Rank() int { return 0 }

// Send implements Group.
func (m *Mailbox) Send(to int, data []byte) error {
	if to != 0 {
		return m.Group.Send(to, data)
	}
	_, err := m.own.Write(data)
	return err
}

// Receive implements Group.
func (m *Mailbox) Receive(from int, data []byte) error {
	if from != 0 {
		return m.Group.Receive(from, data)
	} else if len(data) > m.own.Len() {
		return fmt.Errorf("rank 0 needs %d bytes from itself, and has %d", len(data), m.own.Len())
	}
	copy(data, m.own.Next(len(data)))
	return nil
}

// Idle implements Idler.
func (m *Mailbox) Idle(p Pastime) {
	if idler, ok := m.Group.(Idler); ok {
		idler.Idle(p)
	}
}
