package weights

import (
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"exoc/engine/op"
)

const tinyModels = "../../testdata/models/"

// must is for steps whose failure leaves nothing to test.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T, path string) *Checkpoint {
	t.Helper()
	c, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { must(0, c.Close()) })
	return c
}

// folder writes files, and returns where.
func folder(t *testing.T, files map[string][]byte) string {
	dir := t.TempDir()
	for name, data := range files {
		must(0, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return dir
}

func tinyFile(name string) []byte { return must(os.ReadFile(tinyModels + name)) }

// pack lays out numbers and bytes as they are, and strings behind their length.
func pack(fields ...any) (data []byte) {
	for _, field := range fields {
		if text, ok := field.(string); ok {
			field = pack(uint64(len(text)), []byte(text))
		}
		data = must(binary.Append(data, binary.LittleEndian, field))
	}
	return data
}

func safetensorsFile(header string, data int) []byte { return pack(header, make([]byte, data)) }

func ggufFile(keys, tensors [][]byte, data []byte) []byte {
	header := pack([]byte("GGUF"), uint32(3), uint64(len(tensors)), uint64(len(keys)), slices.Concat(keys...), slices.Concat(tensors...))
	return slices.Concat(header, make([]byte, -len(header)&31), data)
}

func ggufMatrix(name string, kind uint32, rows, columns, offset uint64) []byte {
	return pack(name, uint32(2), columns, rows, kind, offset)
}

// blocksFixture returns a tensor that gguf-py made, without the reader under test.
func blocksFixture(name string) []byte {
	data := must(os.ReadFile("../../testdata/formats/blocks.safetensors"))
	start := 8 + int(binary.LittleEndian.Uint64(data))
	var header map[string]struct {
		Bytes [2]int `json:"data_offsets"`
	}
	must(0, json.Unmarshal(data[8:start], &header))
	return data[start:][header[name].Bytes[0]:header[name].Bytes[1]]
}

func values(w op.Weight) (all []float32, err error) {
	var s op.Slab
	s.Resize(w.Matrix.Format(), w.Rows.Len(), w.Columns.Len())
	if err := w.Matrix.Read(&s, w.Rows.Start, w.Columns.Start); err != nil {
		return nil, err
	}
	for i := range s.Rows * s.Columns {
		all = append(all, s.At(i/s.Columns, i%s.Columns))
	}
	return all, nil
}
