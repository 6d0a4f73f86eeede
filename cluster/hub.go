package cluster

import "exoc/engine/hub"

// Hub returns the one from which this node downloads.
func (n *Node) Hub() *hub.Hub { return n.config.Options.Hub }
