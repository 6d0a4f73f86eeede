package weights

import (
	"slices"
	"testing"
)

// A rank that has only some of a model's files takes its config from the headers.
func TestHeadersKeepTheConfig(t *testing.T) {
	c, err := Open("../../testdata/models/llama-llama3-gguf-f32/model.gguf")
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	length := c.tensors[configTensor].shape[0]
	want, _ := c.Vector(configTensor, length)
	c.KeepHeaders()
	if got, err := c.Vector(configTensor, length); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
	touched := c.Watch()
	if touched(); !slices.Equal(touched(), []string{"model.gguf"}) {
		t.Error("no rank would get the file of the config")
	}
}
