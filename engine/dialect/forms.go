package dialect

// A form declares how calls are written: open, then calls with between between them, then close.
// A call is head, arguments and tail. Those five, and key, are patterns.
type form struct {
	name   string
	signs  []string // all are in the template
	unless string   // is not in it
	ends   []string // tokens that end a reply

	marker                           string // begins open+head; "" if calls stand only at a message's start
	open, head, tail, between, close string
	stop                             string // ends JSON arguments, even broken ones
	quote                            string // stands for the quotation mark in arguments with bare keys
	one                              bool   // the model is trained on one call to a reply

	// Arguments are JSON, or else each is key, pad, a raw value, pad and valueEnd.
	key, pad, valueEnd string
	nested             bool // values hold more tags, and the key and ">" follow valueEnd

	unnamed, lateName string // patterns around arguments that come before the name
	prose             string // a regular expression for the start of a text that is no call
	ids               idForm
	mend              []string // pairs of what the template writes and what it means

	first, next, tails, closes, keys, valueEnds, unnameds, lateNames pattern
}

type idForm int

const (
	anyID      idForm = iota
	countedID         // functions.NAME:N, counted over the conversation
	nineLetter        // nine letters or digits
)

const (
	namedJSON = `{"name": "$N"(, "arguments": ?{¦, "parameters": ?{¦?})`
	minimax   = "]<]minimax[>["
	dsmlSign  = "｜DSML｜"
)

var hermes = declare(form{
	name: "hermes", signs: []string{"<tool_call>", "tool_calls"},
	marker: "<tool_call>", open: "<tool_call>(\n¦[)", head: namedJSON, tail: "(}¦}}¦)",
	between: "(\n</tool_call>\n<tool_call>\n¦,¦)", close: "(\n¦])</tool_call>", stop: "</tool_call>",
	unnamed: `<tool_call>{"arguments": ?{`, lateName: `, "name": "$N"`,
})

// forms are tried in order.
var forms = []*form{
	declare(form{
		name: "harmony", signs: []string{"<|channel|>commentary"}, ends: []string{"<|call|>", "<|return|>"}, one: true,
		head: "(<|channel|>commentary to=functions.$N¦<|channel|>analysis to=functions.$N" +
			"¦to=functions.$N<|channel|>commentary¦to=functions.$N<|channel|>analysis)" +
			"( <|constrain|>json¦json¦code¦)<|message|>?{",
		tail: "(¦<|call|>)", stop: "<|end|>",
	}),
	declare(form{
		name: "gemma4", signs: []string{"<|tool_call>call:"}, ends: []string{"<|tool_response>", "<turn|>"},
		marker: "<|tool_call>", head: "<|tool_call>call:$N?{", tail: "<tool_call|>", stop: "<tool_call|>", quote: `<|"|>`,
		// The template ends the turn between an assistant's text and its calls, and leaves it open after results.
		mend: []string{
			"<turn|>\n<|tool_call>", "<|tool_call>", "<turn|>\n<|channel>", "<|channel>",
			"<tool_response|><|turn>", "<tool_response|><turn|>\n<|turn>",
		},
	}),
	dsml("deepseek-v3.2", "function_calls"),
	dsml("deepseek-v4", "tool_calls"),
	declare(form{
		name: "deepseek-v3.1", signs: []string{"<｜tool▁calls▁begin｜>"}, unless: "```json",
		marker: "<｜tool▁calls▁begin｜>", open: "<｜tool▁calls▁begin｜>", close: "<｜tool▁calls▁end｜>",
		head: "<｜tool▁call▁begin｜>$N<｜tool▁sep｜>?{", tail: "<｜tool▁call▁end｜>", stop: "<｜tool▁call▁end｜>",
	}),
	declare(form{
		name: "kimi", signs: []string{"<|tool_calls_section_begin|>"}, ids: countedID,
		marker: "<|tool_calls_section_begin|>", open: "<|tool_calls_section_begin|>", close: "<|tool_calls_section_end|>",
		head: "<|tool_call_begin|>(functions.¦)$N:$W<|tool_call_argument_begin|>?{",
		tail: "<|tool_call_end|>", stop: "<|tool_call_end|>",
	}),
	declare(form{
		name: "minimax-m3", signs: []string{minimax}, nested: true,
		marker: minimax + "<tool_call>", open: minimax + "<tool_call>", close: "\n" + minimax + "</tool_call>",
		head: "\n" + minimax + `<invoke name="$N">`, tail: minimax + "</invoke>",
		key: minimax + "<$K>", valueEnd: minimax + "</",
	}),
	declare(form{
		name: "minimax-m2", signs: []string{"<minimax:tool_call>"},
		marker: "<minimax:tool_call>", open: "<minimax:tool_call>", close: "\n</minimax:tool_call>",
		head: "\n<invoke name=\"$N\">", tail: "\n</invoke>",
		key: "\n<parameter name=\"$K\">", valueEnd: "</parameter>",
	}),
	declare(form{
		name: "glm", signs: []string{"<tool_call>", "<arg_key>"}, ends: []string{"<|observation|>", "<|user|>"},
		marker: "<tool_call>", head: "<tool_call>$N?<", tail: "\n</tool_call>", between: "\n",
		key: "\n<arg_key>$K</arg_key>\n<arg_value>", valueEnd: "</arg_value>",
	}),
	functionTags("seed", "seed:tool_call", ""),
	functionTags("qwen-xml", "tool_call", "\n"),
	declare(form{
		name: "mistral", signs: []string{"[TOOL_CALLS]", "[ARGS]"}, ids: nineLetter,
		marker: "[TOOL_CALLS]", head: "[TOOL_CALLS]$N(¦[CALL_ID]$W)[ARGS]?{", stop: "[TOOL_CALLS]",
	}),
	declare(form{
		name: "mistral-nemo", signs: []string{"[TOOL_CALLS]"}, ids: nineLetter,
		marker: "[TOOL_CALLS]", open: "[TOOL_CALLS][", head: namedJSON, tail: `(¦, "id": "$W")}`, between: ", ", close: "]",
	}),
	declare(form{
		name: "nemotron", signs: []string{"<TOOLCALL>"}, ends: []string{"<SPECIAL_12>"},
		marker: "<TOOLCALL>", open: "<TOOLCALL>([¦)", head: namedJSON, tail: "}", between: ", ", close: "(]¦)</TOOLCALL>\n", stop: "</TOOLCALL>",
	}),
	hermes,
	declare(form{
		name: "llama3", signs: []string{"<|start_header_id|>", `"parameters": `}, ends: []string{"<|eom_id|>"}, one: true,
		open: "(¦<|python_tag|>)", head: `{(¦"type": "function", )"name": "$N", "(parameters¦arguments)": ?{`,
		tail: "}", between: "(;¦,¦)", prose: `\s{0,4}([^{\s]|\{\s{0,8}"([^nt]|n[^a]|t[^y]))`,
	}),
}

func dsml(name, group string) *form {
	return declare(form{
		name: name, signs: []string{dsmlSign, group + ">"},
		marker: "<｜DSML｜" + group + ">", open: "<｜DSML｜" + group + ">", close: "\n</｜DSML｜" + group + ">",
		head: "\n<｜DSML｜invoke name=\"$N\">", tail: "\n</｜DSML｜invoke>",
		key: "\n<｜DSML｜parameter name=\"$K\"( string=\"$W\"¦)>", valueEnd: "</｜DSML｜parameter>",
	})
}

func functionTags(name, tag, pad string) *form {
	open, end := "<"+tag+">", "\n</"+tag+">"
	return declare(form{
		name: name, signs: []string{open, "<function=", "<parameter="},
		marker: open, open: open, between: "(" + end + "\n" + open + "¦)", close: end,
		head: "\n<function=$N>", tail: "\n</function>", key: "\n<parameter=$K>", pad: pad, valueEnd: "</parameter>",
	})
}

func declare(f form) *form {
	f.first, f.next = spell(f.open+f.head), spell(f.between+f.head)
	f.tails, f.closes, f.keys, f.valueEnds = spell(f.tail), spell(f.close), spell(f.key), spell(f.valueEnd)
	f.unnameds, f.lateNames = spell(f.unnamed), spell(f.lateName)
	if f.nested {
		f.valueEnds = spell(f.valueEnd + "$K>")
	}
	return &f
}
