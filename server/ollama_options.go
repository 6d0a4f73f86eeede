package server

import (
	"encoding/json/jsontext"
	"math"
	"slices"
	"strconv"
	"time"

	"exoc/engine"
)

// ollamaOptions lacks samplers such as mirostat. Ollama has dropped them too, but apps still send them, so they
// only get the log's warning. Whole numbers may be written as 40.0.
type ollamaOptions struct {
	Predict          float64           `json:"num_predict"`
	Seed             *float64          `json:"seed"`
	Temperature      *float32          `json:"temperature"`
	TopK             *float64          `json:"top_k"`
	TopP             *float32          `json:"top_p"`
	MinP             *float32          `json:"min_p"`
	RepeatPenalty    *float32          `json:"repeat_penalty"`
	RepeatWindow     float64           `json:"repeat_last_n"`
	PresencePenalty  *float32          `json:"presence_penalty"`
	FrequencyPenalty *float32          `json:"frequency_penalty"`
	Stop             oneOrMany[string] `json:"stop"`

	// These tune how Ollama loads a model, which here the server's flags decide.
	Context unused `json:"num_ctx"`
	Keep    unused `json:"num_keep"`
	Batch   unused `json:"num_batch"`
	Layers  unused `json:"num_gpu"`
	GPU     unused `json:"main_gpu"`
	Threads unused `json:"num_thread"`
	Draft   unused `json:"draft_num_predict"`
	Map     unused `json:"use_mmap"`
	Lock    unused `json:"use_mlock"`
	NUMA    unused `json:"numa"`
	LowVRAM unused `json:"low_vram"`
	HalfKV  unused `json:"f16_kv"`

	names []string // of those that were given
}

func (o *ollamaOptions) UnmarshalJSON(data []byte) error {
	type fields ollamaOptions
	o.RepeatWindow = -1
	if err := decode(data, (*fields)(o), ""); err != nil || !given(data) {
		return err
	}
	o.names, _ = fieldsIn(data) // the whole body has been checked
	if o.RepeatWindow == 0 {
		o.RepeatPenalty, o.PresencePenalty, o.FrequencyPenalty = new(float32(1)), new(float32(0)), new(float32(0))
	}
	return nil
}

// warn tells the log of those that cannot be followed.
func (o *ollamaOptions) warn(x *exchange) {
	if x.noteIgnored(o.names, o); o.RepeatWindow > 0 {
		x.warnOnce([]string{"a request has repeat_last_n above 0, but exoc's penalties look at the whole text"})
	}
}

// query takes a limit or a top-k below 1 for none, and a seed of -1 for a random one.
func (o *ollamaOptions) query() query {
	count := func(x float64) int32 { return int32(min(max(x, 0), math.MaxInt32)) }
	q := query{settings: engine.Settings{
		Temperature: o.Temperature, TopP: o.TopP, MinP: o.MinP,
		RepeatPenalty: o.RepeatPenalty, PresencePenalty: o.PresencePenalty, FrequencyPenalty: o.FrequencyPenalty,
	}}
	q.MaxTokens, q.Stop = int(count(o.Predict)), stopStrings(o.Stop)
	if o.TopK != nil {
		q.settings.TopK = new(count(*o.TopK))
	}
	if o.Seed != nil && *o.Seed != -1 {
		q.settings.Seed = new(engine.Seed(int64(math.Mod(*o.Seed, 1<<63))))
	}
	return q
}

// ollamaUnload is whether keep_alive is 0. With any other time a model stays until its memory is needed.
type ollamaUnload bool

func (u *ollamaUnload) UnmarshalJSON(data []byte) error {
	text := string(data)
	if kind := jsontext.Value(data).Kind(); kind == 'n' {
		return nil
	} else if kind == '"' {
		_ = decode(data, &text, "")
	}
	if seconds, err := strconv.ParseFloat(text, 64); err == nil {
		*u = seconds == 0
	} else if duration, err := time.ParseDuration(text); err == nil {
		*u = duration == 0
	} else {
		return invalid("", `it must be a number of seconds, or a time such as "5m"`)
	}
	return nil
}

// ollamaThink is true, false or a level.
type ollamaThink struct {
	on    *bool
	level string
}

func (t *ollamaThink) UnmarshalJSON(data []byte) error {
	if jsontext.Value(data).Kind() == '"' {
		return decode(data, &t.level, "")
	} else if decode(data, &t.on, "") != nil {
		return invalid("", "it must be true, false, or a level such as low")
	}
	return nil
}

// ollamaFormat is the schema of the answer, or nil for free text.
type ollamaFormat struct{ schema jsontext.Value }

func (f *ollamaFormat) UnmarshalJSON(data []byte) error {
	switch {
	case jsontext.Value(data).Kind() == '{':
		f.schema = slices.Clone(data)
	case string(data) == `"json"`:
		f.schema = anyObject
	case given(data) && string(data) != `""`:
		return invalid("", `it must be "json" or a JSON Schema`)
	}
	return nil
}
