package place

import (
	"encoding/json/v2"
	"strings"
	"testing"
	"time"
)

func TestLinkAsJSON(t *testing.T) {
	var back Link
	link := Link{To: "a", Latency: 30 * time.Microsecond}
	text, err := json.Marshal(link)
	if err == nil {
		err = json.Unmarshal(text, &back)
	}
	if err != nil || back != link || !strings.Contains(string(text), `"latency_ns":30000`) {
		t.Errorf("%s comes back as %+v: %v", text, back, err)
	}
}
