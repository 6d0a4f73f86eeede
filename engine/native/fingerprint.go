package native

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"runtime/debug"

	"exoc/engine/nn"
	"exoc/engine/op"
)

// fingerprint tells models apart without reading them: by the config, and by each matrix's format and middle row.
func fingerprint(kind string, config any, program *op.Program) (string, error) {
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(config); err != nil {
		return "", err
	}
	var slab op.Slab
	for _, w := range program.Weights() {
		rows, columns := w.Matrix.Shape()
		slab.Resize(w.Matrix.Format(), 1, columns)
		if err := w.Matrix.Read(&slab, rows/2, 0); err != nil {
			return "", err
		}
		_, _ = fmt.Fprintf(hash, "%v %d %s%s%s%s", slab.Format, rows, slab.Codes, slab.Scales, slab.BlockScales, slab.RowScales) // a hash takes all writes
	}
	return fmt.Sprintf("%s %x", kind, hash.Sum(nil)[:6]), nil
}

func (m opened) fingerprint() (string, error) {
	program, err := m.Record(m.source, nn.TensorPlan(m.Layers, []float64{1}), 0)
	if err != nil {
		return "", err
	}
	return fingerprint(m.Type, m.Config, program)
}

// version is that of this module, in whichever program it is.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(info.Deps, &info.Main) {
			if module.Path == "exoc" {
				return module.Version
			}
		}
	}
	return ""
}
