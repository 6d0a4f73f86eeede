package vae

import (
	"fmt"
	"image"
	"slices"

	"exoc/engine/op"
)

// either returns FLUX's name for something, or Qwen's.
func (c *config) either(flux, qwen string) string {
	if c.qwen {
		return qwen
	}
	return flux
}

// frames returns how many a convolution of 3 by 3 spans, unless it resamples. On one frame only the last of them counts.
func (c *config) frames() int {
	if c.qwen {
		return 3
	}
	return 1
}

func (a *Autoencoder) encoder(size image.Point) *network {
	n := a.newNetwork("autoencoder's encoder", size, colours)
	x := n.convolve(n.first, convolution{module: "encoder.conv_in", width: a.Widths[0]})
	for level, width := range a.Widths {
		// Qwen numbers all blocks in one list.
		block := func(flux string, i int, qwen string) string {
			return "encoder.down_blocks." + a.either(fmt.Sprint(level, flux), fmt.Sprint(level*(a.Blocks+1)+i, qwen))
		}
		for i := range a.Blocks {
			x = n.residual(x, block(fmt.Sprint(".resnets.", i), i, ""), width)
		}
		if level < len(a.Widths)-1 {
			x = n.convolve(x, convolution{module: block(".downsamplers.0.conv", a.Blocks, ".resample.1"), width: width, halves: true})
		}
	}
	n.last = n.quantizing(n.end(n.middle(x, "encoder"), "encoder", 2*a.Latent), "quant_conv")
	return n
}

// decoder takes the size in latent pixels.
func (a *Autoencoder) decoder(size image.Point) *network {
	n := a.newNetwork("autoencoder's decoder", size, a.Latent)
	x := n.convolve(n.quantizing(n.first, "post_quant_conv"), convolution{module: "decoder.conv_in", width: a.Widths[len(a.Widths)-1]})
	x = n.middle(x, "decoder")
	for level, width := range slices.Backward(a.Widths) {
		block := fmt.Sprint("decoder.up_blocks.", len(a.Widths)-1-level)
		for i := range a.Blocks + 1 {
			x = n.residual(x, fmt.Sprint(block, ".resnets.", i), width)
		}
		if a.qwen {
			width /= 2
		}
		if level > 0 {
			x = n.convolve(x, convolution{module: block + ".upsamplers.0." + a.either("conv", "resample.1"), width: width, doubles: true})
		}
	}
	n.last = n.end(x, "decoder", colours)
	return n
}

// quantizing applies a module that stands next to the latents. FLUX.1 has none.
func (n *network) quantizing(x features, module string) features {
	if !n.qwen && !n.Has(module+".weight") {
		return x
	}
	return n.pointwise(x, module, n.beside(x.size(), x.width, x))
}

func (n *network) middle(x features, half string) features {
	x = n.residual(x, half+".mid_block.resnets.0", x.width)
	if n.Attends {
		n.attend(x, half+".mid_block.attentions.0")
	}
	return n.residual(x, half+".mid_block.resnets.1", x.width)
}

func (n *network) end(x features, half string, width int) features {
	return n.convolve(x, convolution{module: half + ".conv_out", norm: half + n.either(".conv_norm_out", ".norm_out"), width: width})
}

func (n *network) residual(x features, module string, width int) features {
	inner := n.convolve(x, convolution{module: module + ".conv1", norm: module + ".norm1", width: width})
	if x.width != width {
		x = n.pointwise(x, module+".conv_shortcut", n.beside(x.size(), width, x, inner))
	}
	return n.convolve(inner, convolution{module: module + ".conv2", norm: module + ".norm2", width: width, onto: &x})
}

// attend adds to x what its pixels gather from each other, with one head.
func (n *network) attend(x features, module string) {
	var qkv []op.Linear
	var norm op.Norm
	var factors op.Vector
	for i, name := range []string{".to_q", ".to_k", ".to_v"} {
		if n.qwen {
			qkv = append(qkv, n.linear(module+".to_qkv", 3*x.width, op.Range{End: x.width}.Plus(i*x.width), x.width))
		} else {
			qkv = append(qkv, n.whole(module+name, x.width, x.width))
		}
	}
	if n.qwen {
		norm = op.Norm{Weight: n.gains(x, module+".norm"), Epsilon: 1e-24}
	} else {
		factors = n.groupNorm(x, module+".group_norm")
	}
	n.attention(x, norm, factors, qkv, n.whole(module+n.either(".to_out.0", ".proj"), x.width, x.width))
}
