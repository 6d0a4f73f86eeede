package weights

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"exoc/engine/op"
)

// packedFixture opens the modules that MLX, transformers and compressed-tensors wrote and read.
func packedFixture(t *testing.T, config string) *Checkpoint {
	data := must(os.ReadFile("../../testdata/formats/packed.safetensors"))
	return open(t, folder(t, map[string][]byte{"config.json": []byte(config), "model.safetensors": data}))
}

func checkPacked(t *testing.T, c *Checkpoint, module string) {
	t.Helper()
	expected, fileBytes := c.tensors[module+".values"], int64(0)
	rows, columns := expected.shape[0], expected.shape[1]
	m, want := must(c.Matrix(module, rows, columns)), make([]byte, expected.bytes)
	must(0, expected.readRows(want, 0, rows, 4*columns, 0))
	matchesBits(t, m, want, module)
	checkShares(t, m, func(*rapid.T, op.Weight) {})
	for name, tensor := range c.tensors {
		if strings.HasPrefix(name, module+".") && tensor != expected {
			fileBytes += tensor.bytes
		}
	}
	checkSize(t, m, fileBytes, module)
	for _, name := range c.Unused() {
		if strings.HasPrefix(name, module+".") && name != module+".values" {
			t.Errorf("%s is left unused", name)
		}
	}
}

// The model is in mxfp4, and its overrides have no mode and go by other names than the tensors.
func TestMLXMatchesMLX(t *testing.T) {
	modules, overrides := []string{"mlx_mxfp4"}, ""
	for _, bits := range []int{2, 3, 4, 5, 6, 8} {
		for _, group := range []int{32, 64, 128} {
			modules = append(modules, fmt.Sprintf("mlx%dg%d", bits, group))
			overrides += fmt.Sprintf(`"old.%d": {"bits": %d, "group_size": %d}, `, len(modules), bits, group)
		}
	}
	c := packedFixture(t, `{"quantization": {`+overrides+`"norm": false, "bits": 4, "group_size": 32, "mode": "mxfp4"}}`)
	for _, module := range modules {
		checkPacked(t, c, module)
	}
}

func TestMXFP4MatchesTransformers(t *testing.T) {
	checkPacked(t, packedFixture(t, `{"quantization_config": {"quant_method": "mxfp4"}}`), "gpt_oss")
}

// kimiConfig has the settings where Kimi K2.5 has them.
const kimiConfig = `{"text_config": {"quantization_config": {"quant_method": "compressed-tensors", "format": "pack-quantized",
	"transform_config": {}, "config_groups": {"group_0": {"input_activations": null, "targets": ["Linear"],
	"weights": {"actorder": null, "group_size": 32, "num_bits": 4, "strategy": "group", "symmetric": true, "type": "int"}}}}}}`

func TestInt4MatchesCompressedTensors(t *testing.T) {
	c := packedFixture(t, strings.Replace(kimiConfig, `"actorder": null`, `"actorder": "weight"`, 1))
	for _, module := range []string{"int4g32", "int4g128", "int4g32_zeros"} {
		checkPacked(t, c, module)
	}
}

func TestOtherCompressedSchemesAreRefused(t *testing.T) {
	for _, tc := range []struct{ old, new, want string }{
		{`"actorder": null`, `"actorder": "group"`, "act-order"},
		{`"actorder": null`, `"actorder": true`, "act-order"},
		{`"pack-quantized"`, `"marlin-24"`, "marlin"},
		{`"num_bits": 4`, `"num_bits": 8`, "8 bits"},
		{`"group_size": 32`, `"group_size": null`, "no groups"},
		{`"group_size": 32`, `"group_size": 16`, "groups of 16"},
		{`"input_activations": null`, `"input_activations": {"num_bits": 8}`, "quantized activations"},
		{`"transform_config": {}`, `"transform_config": {"config_groups": {}}`, "transforms"},
	} {
		wantError(t, CheckFormat([]byte(strings.Replace(kimiConfig, tc.old, tc.new, 1))), tc.want, "W4A16")
	}
}

// Four bits in groups of 64 have the shapes of eight in groups of 32, with half the columns.
func TestPackedShapesAreChecked(t *testing.T) {
	c := packedFixture(t, `{"quantization": {"bits": 4, "group_size": 64}}`)
	for module, rows := range map[string]int{"mlx4g64": 2, "mlx_mxfp4": 3, "gpt_oss": 3, "int4g32": 3} {
		_, err := c.Matrix(module, rows, 128)
		wantError(t, err, "the config asks for")
	}
}
