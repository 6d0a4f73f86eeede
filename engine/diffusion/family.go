package diffusion

import (
	"cmp"
	"image"
	"math"
	"slices"
)

// The families.
const (
	Flux = "flux"
	Qwen = "qwen-image"
)

// family is what FLUX.1 and Qwen-Image do differently. Modules have the names that diffusers gives them.
type family struct {
	released        transformerConfig
	imageIn, textIn string
	textNorm        string         // or ""
	streams         [2]streamNames // the image's, and the text's
	schedule        schedule
	// centred counts rows and columns from a picture's middle, and puts the text beyond its corner. Otherwise all text is at zero.
	centred bool
}

type streamNames struct{ query, key, value, queryNorm, keyNorm, out, up, down, modulation string }

func imageStream(mlp, modulation string) streamNames {
	return streamNames{"attn.to_q", "attn.to_k", "attn.to_v", "attn.norm_q", "attn.norm_k", "attn.to_out.0", mlp + ".net.0.proj", mlp + ".net.2", modulation}
}

func textStream(mlp, modulation string) streamNames {
	return streamNames{
		"attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj", "attn.norm_added_q", "attn.norm_added_k", "attn.to_add_out", mlp + ".net.0.proj", mlp + ".net.2", modulation,
	}
}

var singleStream = streamNames{"attn.to_q", "attn.to_k", "attn.to_v", "attn.norm_q", "attn.norm_k", "proj_out", "proj_mlp", "", "norm.linear"}

var families = map[string]*family{
	Flux: {
		released: transformerConfig{Double: 19, Single: 38, Heads: 24, HeadSize: 128, Axes: [3]int{16, 56, 56}, Patch: 64, Text: 4096, Pooled: 768},
		imageIn:  "x_embedder", textIn: "context_embedder",
		streams:  [2]streamNames{imageStream("ff", "norm1.linear"), textStream("ff_context", "norm1_context.linear")},
		schedule: schedule{Dynamic: true, Shift: 1, FewTokens: 256, ManyTokens: 4096, LeastShift: 0.5, MostShift: 1.15},
	},
	Qwen: {
		released: transformerConfig{Double: 60, Heads: 24, HeadSize: 128, Axes: [3]int{16, 56, 56}, Patch: 64, Text: 3584},
		imageIn:  "img_in", textIn: "txt_in", textNorm: "txt_norm",
		streams:  [2]streamNames{imageStream("img_mlp", "img_mod.1"), textStream("txt_mlp", "txt_mod.1")},
		schedule: schedule{Dynamic: true, Shift: 1, FewTokens: 256, ManyTokens: 8192, LeastShift: 0.5, MostShift: 0.9, Last: 0.02},
		centred:  true,
	},
}

// usualArea is the pixels that the models were trained on.
const usualArea = 1024 * 1024

// withArea returns a size of nearly the same shape as another, in multiples of 32.
func withArea(like image.Point, area int) image.Point {
	ratio := float64(like.X) / float64(like.Y)
	side := func(x float64) int { return 32 * max(int(math.RoundToEven(x/32)), 1) }
	width := math.Sqrt(float64(area) * ratio)
	return image.Pt(side(width), side(width/ratio))
}

// kontextSize returns the nearest in shape of the sizes that FLUX.1 Kontext was trained on.
func kontextSize(like image.Point) image.Point {
	sides := []int{672, 688, 720, 752, 800, 832, 880, 944, 1024, 1104, 1184, 1248, 1328, 1392, 1456, 1504, 1568}
	var sizes []image.Point
	for i, width := range sides {
		sizes = append(sizes, image.Pt(width, sides[len(sides)-1-i]))
	}
	gap := func(p image.Point) float64 {
		return math.Abs(float64(like.X)/float64(like.Y) - float64(p.X)/float64(p.Y))
	}
	return slices.MinFunc(sizes, func(a, b image.Point) int { return cmp.Compare(gap(a), gap(b)) })
}
