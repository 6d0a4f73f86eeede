package place

import (
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
)

// plainLink is a Link without its methods, which exist since JSON has no default form for a duration.
type plainLink Link

// MarshalJSONTo writes Latency in nanoseconds.
func (l Link) MarshalJSONTo(e *jsontext.Encoder) error {
	return json.MarshalEncode(e, plainLink(l), jsonv1.FormatDurationAsNano(true))
}

// UnmarshalJSONFrom reads Latency in nanoseconds.
func (l *Link) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	return json.UnmarshalDecode(d, (*plainLink)(l), jsonv1.FormatDurationAsNano(true))
}
