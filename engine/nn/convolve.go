package nn

import "exoc/engine/op"

// convolve records a module's convolution of some of its channels, with which in starts.
func (g *Graph) convolve(module string, in op.Value, all int, channels []op.Range) op.Value {
	c, byChannel := op.Convolve{In: in}, g.Vector(module+".conv1d.weight", all*op.Taps)
	for tap := range op.Taps {
		for _, run := range channels {
			for channel := run.Start; channel < run.End; channel++ {
				c.Weights = append(c.Weights, byChannel[channel*op.Taps+tap])
			}
		}
	}
	if g.Has(module + ".conv1d.bias") {
		c.Bias = elements(g.Vector(module+".conv1d.bias", all), channels...)
	}
	c.Out = g.value("convolved", len(c.Weights)/op.Taps, false)
	c.State = g.state(c.StateSize())
	g.emit(c)
	return c.Out
}
