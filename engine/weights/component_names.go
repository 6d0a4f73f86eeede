package weights

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"exoc/engine/op"
)

// naming is how a component's files differ from the released ones: those of mflux, or of a later transformers.
type naming struct {
	// sign starts the name of some tensor.
	sign string
	// pairs are as for strings.NewReplacer. A ^ is the start of a name.
	pairs []string
	// spare matches tensors that nothing reads.
	spare        *regexp.Regexp
	channelsLast bool
}

var (
	mfluxFlux = []string{".linear1.", ".net.0.proj.", ".linear2.", ".net.2."}
	mfluxQwen = []string{
		".attn_to_out.", ".to_out.", "_mod_linear.", "_mod.1.", "_ff.mlp_in.", "_mlp.net.0.proj.", "_ff.mlp_out.", "_mlp.net.2.",
	}
	mfluxT5 = []string{
		"^t5_blocks.", "^encoder.block.", ".attention.", ".layer.0.", ".ff.", ".layer.1.", "^final_layer_norm.", "^encoder.final_layer_norm.",
	}
	mfluxQwenText = []string{"^encoder.visual.", "^visual.", "^encoder.", "^model.", ".mlp_0.", ".mlp.0.", ".mlp_1.", ".mlp.2."}
	mfluxFluxVAE  = []string{".conv2d.", ".", "_out.norm.", "_out."}
	mfluxQwenVAE  = []string{
		".conv3d.", ".", "skip_conv", "conv_shortcut", "resample_conv", "resample.1", ".up_block", ".up_blocks.",
		"norm.weight", "norm.gamma", "norm1.weight", "norm1.gamma", "norm2.weight", "norm2.gamma", "norm_out.weight", "norm_out.gamma",
	}
	bareCLIP = []string{"^", "^text_model."}
)

// namings are in the order in which to look for their signs.
var namings = []naming{
	{sign: "transformer_blocks.0.ff.linear1.", pairs: mfluxFlux},
	{sign: "transformer_blocks.0.img_ff.", pairs: mfluxQwen},
	{sign: "t5_blocks.", pairs: mfluxT5, spare: regexp.MustCompile(`^t5_blocks\.[1-9].*relative_attention_bias`)},
	{sign: "encoder.layers.0.input_layernorm.", pairs: mfluxQwenText, channelsLast: true},
	{sign: "decoder.conv_in.conv2d.", pairs: mfluxFluxVAE, channelsLast: true},
	{sign: "decoder.conv_in.conv3d.", pairs: mfluxQwenVAE, channelsLast: true},
	{sign: "embeddings.token_embedding.", pairs: bareCLIP},
	{sign: "model.language_model.", pairs: []string{"^model.language_model.", "^model.", "^model.visual.", "^visual."}},
	{sign: "shared.", spare: regexp.MustCompile(`^(encoder\.embed_tokens|decoder)\.`)},
	{sign: "encoder.embed_tokens.", pairs: []string{"^encoder.embed_tokens.", "^shared."}},
}

func namingOf(tensors []*tensor) (n naming) {
	has := func(prefix string) bool {
		return slices.ContainsFunc(tensors, func(t *tensor) bool { return strings.HasPrefix(t.name, prefix) })
	}
	if i := slices.IndexFunc(namings, func(n naming) bool { return has(n.sign) }); i >= 0 {
		n = namings[i]
	}
	if !has("quant_conv.conv3d.") {
		return n
	}
	// In Qwen's autoencoder diffusers numbers the layers of all levels through.
	const levels = "encoder.down_blocks.%d."
	for level, number := 0, 0; has(fmt.Sprintf(levels, level)); level++ {
		for _, kind := range []string{"resnets.%d", "downsamplers.%d"} {
			for i := 0; has(fmt.Sprintf(levels+kind+".", level, i)); i, number = i+1, number+1 {
				n.pairs = append(slices.Clip(n.pairs), fmt.Sprintf(levels+kind+".", level, i), fmt.Sprintf(levels, number))
			}
		}
	}
	return n
}

func (n naming) needless(name string) bool {
	return strings.HasPrefix(name, "lm_head.") || strings.HasSuffix(name, ".position_ids") || strings.HasSuffix(name, ".inv_freq") ||
		n.spare != nil && n.spare.MatchString(name)
}

// mfluxSettings has every format, since no config names mflux's. A matrix's shapes fit only one.
func mfluxSettings() *mlxSettings {
	s := new(mlxSettings)
	for _, group := range []int{64, 32, 128} {
		for _, bits := range []int{4, 8, 2, 3, 5, 6} {
			s.affine = append(s.affine, op.Format{Bits: bits, Group: group, Offsets: true})
		}
	}
	return s
}

// putChannelsFirst gives a convolution of MLX the order of PyTorch's.
func (t *tensor) putChannelsFirst() {
	last, size := len(t.shape)-1, elementSizes[t.kind]
	if last < 3 || size == 0 || t.bytes == 0 || t.shape[last] == 1 {
		return
	}
	t.file = channelsFirst{t.file, t.offset, t.bytes / int64(t.shape[0]), int64(t.shape[last]), size}
	t.shape = slices.Concat(t.shape[:1], t.shape[last:], t.shape[1:last])
}

// channelsFirst is a file as it would be with one tensor in that order. Only that may be read.
type channelsFirst struct {
	namedReader
	start, rowBytes, channels, size int64
}

func (f channelsFirst) ReadAt(p []byte, offset int64) (int, error) {
	row, taps := make([]byte, f.rowBytes), f.rowBytes/f.size/f.channels
	for done := int64(0); done < int64(len(p)); {
		at := (offset + done - f.start) % f.rowBytes
		if _, err := f.namedReader.ReadAt(row, offset+done-at); err != nil {
			return int(done), err
		}
		for at < f.rowBytes && done < int64(len(p)) {
			element := at / f.size
			n := int64(copy(p[done:], row[(element%taps*f.channels+element/taps)*f.size:][at%f.size:f.size]))
			at, done = at+n, done+n
		}
	}
	return len(p), nil
}
