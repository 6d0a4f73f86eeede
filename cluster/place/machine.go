// Package place chooses the nodes, split and shares on which a model is fastest. It is a pure function of what was measured.
package place

import "time"

// Machine is what a node offers. Sizes are in bytes.
type Machine struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Device is "cpu", "metal" or "cuda", and Chip its name for people.
	Device  string `json:"device"`
	Chip    string `json:"chip"`
	Threads int    `json:"threads"`
	// Memory is all that the device has, and Free what a new rank may take.
	Memory int64 `json:"memory_bytes"`
	Free   int64 `json:"free_bytes"`
	// Bandwidth is the bytes a second at which it reads weights, and Compute its multiply-adds a second on a prompt.
	// They are 0 until they are measured.
	Bandwidth float64 `json:"bandwidth"`
	Compute   float64 `json:"compute"`
	// Paused is the part of the time in which something else has its cores. Ranks that split a layer with it wait then too.
	Paused float64 `json:"paused,omitzero"`
	Links  []Link  `json:"links"`
}

// Link is one way from a machine to another.
type Link struct {
	// To is the other's ID, and Address its IP address on this way, which leaves by Interface.
	To        string `json:"to"`
	Address   string `json:"address"`
	Interface string `json:"interface"`
	// RDMA names the device on that interface, if it has a working one.
	RDMA string `json:"rdma,omitempty"`
	// Latency is half a round trip, and Bandwidth is in bytes a second.
	Latency   time.Duration `json:"latency_ns"`
	Bandwidth float64       `json:"bandwidth"`
	// Problem says why it cannot be used.
	Problem string `json:"problem,omitempty"`
}
