package native

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"runtime/debug"

	"exoc/engine/model"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// fingerprint tells models apart without reading them: by the config, and by each matrix's format and middle row.
func fingerprint(source weights.Source, m *model.Model) (string, error) {
	program, err := m.Record(source, nn.TensorPlan(m.Layers, []float64{1}), 0)
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(m.Config); err != nil {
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
	return fmt.Sprintf("%s %x", m.Type, hash.Sum(nil)[:6]), nil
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
