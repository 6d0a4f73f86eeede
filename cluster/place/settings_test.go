package place

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"

	"exoc/engine/native"
)

func TestQuantizationIsStored(t *testing.T) {
	for stored, want := range map[string]native.Options{
		`{"quantize":"q4"}`: {Quantize: "q4"},
		`{"quantize":"mxfp8","quantize_shared":"none","quantize_ignore":["lm_head"]}`: {Quantize: "mxfp8", QuantizeShared: "none", QuantizeIgnore: []string{"lm_head"}},
	} {
		var s Settings
		err := json.Unmarshal([]byte(stored), &s)
		if diff := cmp.Diff(want, s.Over(native.Options{})); diff != "" || err != nil {
			t.Errorf("%s: error %v; (-want +got):\n%s", stored, err, diff)
		}
		if got, _ := json.Marshal(SettingsOf(want)); string(got) != stored {
			t.Errorf("%s is stored as %s", stored, got)
		}
	}
}
