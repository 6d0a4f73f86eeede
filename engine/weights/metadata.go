package weights

// Metadata is a GGUF file's keys. A value is a string, a bool or a float64, which holds every
// number that a model needs, or a slice of one of these.
type Metadata map[string]any

// Lookup returns the value of a key, if it is there and of that type.
func Lookup[T any](m Metadata, key string) (T, bool) {
	value, ok := m[key].(T)
	return value, ok
}

// Architecture returns llama.cpp's name for the model's family, with which the keys of that start.
func (m Metadata) Architecture() string {
	name, _ := Lookup[string](m, "general.architecture")
	return name
}

// Number returns a key of the file's architecture, or zero. Where it has a value for each layer, that of one layer, with 1 for true.
func (m Metadata) Number(key string, layer int) float64 {
	key = m.Architecture() + "." + key
	if each, _ := Lookup[[]float64](m, key); layer < len(each) {
		return each[layer]
	}
	if marks, _ := Lookup[[]bool](m, key); layer < len(marks) && marks[layer] {
		return 1
	}
	x, _ := Lookup[float64](m, key)
	return x
}
