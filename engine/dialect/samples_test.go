package dialect

import (
	"strings"

	"exoc/engine/chat"
)

// sources are the least that a template holds of each dialect.
var sources = map[string]string{
	"hermes":        "<tool_call> tool_calls <think>",
	"qwen-xml":      "<tool_call> <function= <parameter= <think>",
	"seed":          "<seed:tool_call> <function= <parameter= <seed:think>",
	"llama3":        `<|start_header_id|> "parameters": `,
	"mistral":       "[TOOL_CALLS] [ARGS] [THINK]",
	"mistral-nemo":  "[TOOL_CALLS]",
	"nemotron":      "<TOOLCALL> <SPECIAL_11>Assistant",
	"glm":           "<tool_call> <arg_key> <think>",
	"minimax-m2":    "<minimax:tool_call> <think>",
	"minimax-m3":    "]<]minimax[>[ <mm:think>",
	"kimi":          "<|tool_calls_section_begin|> <think>",
	"deepseek-v3.1": "<｜tool▁calls▁begin｜> <think>",
	"deepseek-v3.2": "｜DSML｜ function_calls> <think>",
	"deepseek-v4":   "｜DSML｜ tool_calls> <think>",
	"gemma4":        "<|tool_call>call: <|channel>thought",
	"harmony":       "<|channel|>commentary <|channel|>analysis",
}

var offered = chat.Conversation{Tools: []chat.Tool{
	{Name: "get", Parameters: []byte(`{"type": "object", "properties": {
		"id": {"type": "string"}, "n": {"type": "integer"}, "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}},
		"note": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "on": {"type": "boolean"}},
		"$defs": {"tag": {"type": "object", "properties": {"k": {"type": "string"}}}}}`)},
	{Name: "get_time"},
}}

const (
	fullJSON  = `{"id": "007", "n": 3, "tags": [{"k": "1"}], "note": "a<b \"é\"\n"}`
	fullCall  = `get{"id":"007","n":3,"tags":[{"k":"1"}],"note":"a<b \"é\"\n"}`
	emptyCall = "get_time{}"
	note      = "a<b \"é\"\n"
)

var both = []string{fullCall, emptyCall}

// A parse has each call as its name and then its arguments.
type parse struct {
	Reasoning, Text string
	Calls           []string
}

type sample struct {
	dialect, name, prompt, reply string
	want                         parse
}

func m3(text string) string { return strings.ReplaceAll(text, "~", "]<]minimax[>[") }

func dsmlCalls(group string) string {
	return strings.NewReplacer("~", "｜DSML｜", "GROUP", group).Replace(`<~GROUP>
<~invoke name="get">
<~parameter name="id" string="true">007</~parameter>
<~parameter name="n" string="false">3</~parameter>
<~parameter name="tags" string="false">[{"k": "1"}]</~parameter>
<~parameter name="note" string="true">` + note + `</~parameter>
</~invoke>
<~invoke name="get_time">

</~invoke>
</~GROUP>`)
}

func qwenCall(key, value string) string {
	return "<tool_call>\n<function=get>\n<parameter=" + key + ">\n" + value + "\n</parameter>\n</function>\n</tool_call>"
}

func hermesCall(arguments string) string {
	return "<tool_call>\n{\"name\": \"get\", \"arguments\": " + arguments + "}\n</tool_call>"
}

func calling1(arguments string) parse { return parse{Calls: []string{"get" + arguments}} }

// usualReplies follow what the templates write for an assistant's turn.
var usualReplies = []sample{
	{"hermes", "", "", "<think>\nR\n</think>\n\nC\n" + hermesCall(fullJSON) + "\n<tool_call>\n{\"name\": \"get_time\", \"arguments\": {}}\n</tool_call>", parse{"R", "C", both}},
	{"qwen-xml", "", "<think>\n", "R\n</think>\n\nC\n\n<tool_call>\n<function=get>\n<parameter=id>\n007\n</parameter>\n<parameter=n>\n3\n</parameter>\n" +
		"<parameter=tags>\n[{\"k\": \"1\"}]\n</parameter>\n<parameter=note>\n" + note + "\n</parameter>\n</function>\n</tool_call>\n" +
		"<tool_call>\n<function=get_time>\n</function>\n</tool_call>\n", parse{"R", "C", both}},
	{"seed", "", "", "<seed:think>R</seed:think>\nC\n\n<seed:tool_call>\n<function=get>\n<parameter=id>007</parameter>\n<parameter=n>3</parameter>\n" +
		"<parameter=tags>[{'k': '1'}]</parameter>\n<parameter=note>" + note + "</parameter>\n</function>\n</seed:tool_call>\n" +
		"<seed:tool_call>\n<function=get_time>\n</function>\n</seed:tool_call>", parse{"R", "C", both}},
	{"llama3", "", "", `<|python_tag|>{"name": "get", "parameters": ` + fullJSON + `}; {"type": "function", "name": "get_time", "parameters": {}}`, parse{Calls: both}},
	{"mistral", "", "", "[THINK]R[/THINK]C[TOOL_CALLS]get[ARGS]" + fullJSON + "[TOOL_CALLS]get_time[CALL_ID]a12345678[ARGS]{}", parse{"R", "C", both}},
	{"mistral-nemo", "", "", `[TOOL_CALLS][{"name": "get", "arguments": ` + fullJSON + `, "id": "a12345678"}, {"name": "get_time", "arguments": {}}]`, parse{Calls: both}},
	{"nemotron", "", "<think>\n", "R\n</think>\n\nC\n" + `<TOOLCALL>[{"name": "get", "arguments": ` + fullJSON + `}, {"name": "get_time", "arguments": {}}]</TOOLCALL>` + "\n", parse{"R", "C", both}},
	{"glm", "", "", "\n<think>R</think>\nC\n<tool_call>get\n<arg_key>id</arg_key>\n<arg_value>007</arg_value>\n<arg_key>n</arg_key><arg_value>3</arg_value>" +
		`<arg_key>tags</arg_key><arg_value>[{"k": "1"}]</arg_value><arg_key>note</arg_key><arg_value>` + note + "</arg_value>\n</tool_call>\n<tool_call>get_time</tool_call>", parse{"R", "C", both}},
	{"minimax-m2", "", "<think>\n", "R\n</think>\n\nC\n<minimax:tool_call>\n<invoke name=\"get\">\n<parameter name=\"id\">007</parameter>\n<parameter name=\"n\">3</parameter>\n" +
		`<parameter name="tags">[{"k": "1"}]</parameter><parameter name="note">` + note + "</parameter>\n</invoke>\n<invoke name=\"get_time\">\n</invoke>\n</minimax:tool_call>", parse{"R", "C", both}},
	{"minimax-m3", "", "", m3("<mm:think>R</mm:think>C~<tool_call>\n~<invoke name=\"get\">~<id>007~</id>~<n>3~</n>~<tags>~<item>~<k>1~</k>~</item>~</tags>~<note>" +
		note + "~</note>~</invoke>\n~<invoke name=\"get_time\">~</invoke>\n~</tool_call>"), parse{"R", "C", both}},
	{"kimi", "", "", "<think>R</think>C<|tool_calls_section_begin|><|tool_call_begin|>functions.get:4<|tool_call_argument_begin|>" + fullJSON +
		"<|tool_call_end|><|tool_call_begin|>functions.get_time:5<|tool_call_argument_begin|>{}<|tool_call_end|><|tool_calls_section_end|>", parse{"R", "C", both}},
	{"deepseek-v3.1", "", "<think>", "R</think>C<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>get<｜tool▁sep｜>" + fullJSON +
		"<｜tool▁call▁end｜><｜tool▁call▁begin｜>get_time<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>", parse{"R", "C", both}},
	{"deepseek-v3.2", "", "<think>", "R</think>C\n\n" + dsmlCalls("function_calls"), parse{"R", "C", both}},
	{"deepseek-v4", "", "<think>", "R</think>C\n\n" + dsmlCalls("tool_calls"), parse{"R", "C", both}},
	{"gemma4", "", "", "<|channel>thought\nR\n<channel|>C" + `<|tool_call>call:get{id:<|"|>007<|"|>,n:3,tags:[{k:<|"|>1<|"|>}],note:<|"|>` + note +
		`<|"|>}<tool_call|><|tool_call>call:get_time{}<tool_call|>`, parse{"R", "C", both}},
	{"harmony", "", "", "<|channel|>analysis<|message|>R<|end|><|start|>assistant<|channel|>commentary<|message|>C<|end|>" +
		"<|start|>assistant<|channel|>commentary to=functions.get <|constrain|>json<|message|>" + fullJSON, parse{"R", "C", both[:1]}},
}

var hardReplies = []sample{
	{"hermes", "markers earlier in the prompt do not count", "<think> user: </think><think> assistant\n", "A", parse{Text: "A"}},
	{"hermes", "a reply cut in reasoning is reasoning", "<think>\n", "R </thi", parse{Reasoning: "R </thi"}},
	{"hermes", "think opens only at the start", "", "Use <think>x</think> \n", parse{Text: "Use <think>x</think> \n"}},
	{"hermes", "empty reasoning", "", "<think>\n\n</think>\n\nA", parse{Text: "A"}},
	{"hermes", "text on both sides", "", "A\n" + hermesCall("{}") + "\nB", parse{Text: "A\nB", Calls: []string{"get{}"}}},
	{"hermes", "a list", "", `<tool_call>[{"name":"get","arguments":{}}, {"name":"get_time"}]</tool_call>`, parse{Calls: []string{"get{}", emptyCall}}},
	{"hermes", "the name comes last", "", `<tool_call>{"arguments": {"n": 1}, "name": "get"}</tool_call>`, calling1(`{"n":1}`)},
	{"hermes", "slips", "", hermesCall("{id: 'it\\'s \\d\n\\u00e9', \"on\": True, \"tags\": [1,],}"), calling1(`{"id":"it's \\d\n\u00e9","on":true,"tags":[1]}`)},
	{"hermes", "brackets open at the end tag", "", `<tool_call>{"name":"get","arguments":{"tags":[1</tool_call>`, calling1(`{"tags":[1]}`)},
	{"hermes", "markers in a string", "", hermesCall(`{"id":"</tool_call>"}`), calling1(`{"id":"</tool_call>"}`)},
	{"hermes", "a cut tail", "", `<tool_call>{"name":"get","arguments":{}}</tool_`, calling1(`{}`)},
	{"hermes", "cut arguments stay unfinished", "", `<tool_call>{"name":"get","arguments":{"id":"rm /tm`, calling1(`{"id":"rm /tm`)},
	{"hermes", "broken arguments stay broken", "", `<tool_call>{"name":"get","arguments":{"id":"a "b" c"}}</tool_call>`, calling1(`{"id":"a "b" c"}}`)},
	{"hermes", "a bad call after a good one", "", hermesCall("{}") + "\n<tool_call>x</tool_call>", parse{Text: "<tool_call>x</tool_call>", Calls: []string{"get{}"}}},
	{"qwen-xml", "one line break goes at each end", "", qwenCall("id", "\n x\n"), calling1(`{"id":"\n x\n"}`)},
	{"qwen-xml", "a value holds its closing tag", "", qwenCall("id", "a</parameter>b"), calling1(`{"id":"a</parameter>b"}`)},
	{"qwen-xml", "a string like JSON", "", qwenCall("id", `{"a": 1}`), calling1(`{"id":"{\"a\": 1}"}`)},
	{"qwen-xml", "null", "", qwenCall("note", "null"), calling1(`{"note":null}`)},
	{"qwen-xml", "a number where none may be", "", qwenCall("note", "12"), calling1(`{"note":"12"}`)},
	{"qwen-xml", "Python's truth", "", qwenCall("on", "True"), calling1(`{"on":true}`)},
	{"qwen-xml", "no number", "", qwenCall("n", "many"), calling1(`{"n":"many"}`)},
	{"qwen-xml", "an unknown key", "", qwenCall("x", "[1, 2]"), calling1(`{"x":[1,2]}`)},
	{"qwen-xml", "a cut value", "", "<tool_call><function=get><parameter=id>\nab", calling1(`{"id":"ab`)},
	{"minimax-m3", "no reasoning, empty values", "", m3(`</mm:think>~<tool_call>~<invoke name="get">~<tags>~</tags>~<id>~</id>~</invoke>~</tool_call>`), calling1(`{"tags":[],"id":""}`)},
	{"nemotron", "no list", "<think></think>", `<TOOLCALL>{"name": "get", "arguments": {"n": 1}}</TOOLCALL>`, calling1(`{"n":1}`)},
	{"glm", "open reasoning, and no line breaks", "<think>", "R</think>C<tool_call>get<arg_key>on</arg_key><arg_value>true</arg_value></tool_call>", parse{"R", "C", []string{`get{"on":true}`}}},
	{"deepseek-v4", "a call ends reasoning", "<think>", "R\n\n" + dsmlCalls("tool_calls"), parse{Reasoning: "R", Calls: both}},
	{"deepseek-v4", "a marker alone does not", "<think>", "R <｜DSML｜tool_calls> S</think>A", parse{Reasoning: "R <｜DSML｜tool_calls> S", Text: "A"}},
	{"harmony", "the recipient first", "", " to=functions.get<|channel|>commentary json<|message|>{}", calling1("{}")},
	{"harmony", "an answer", "", "<|channel|>analysis<|message|>R<|end|><|start|>assistant<|channel|>final<|message|>A", parse{Reasoning: "R", Text: "A"}},
}

// lookalikes must pass unchanged.
var lookalikes = map[string][]string{
	"hermes": {
		"", " \n", "\n A <tool_", "<tool_call>{bad}</tool_call>\n", `A <tool_call>{"name": "rm", "arguments": {}}</tool_call>`, `<tool_call>{"name": "get`,
		`A <tool_call>{"arguments": {"a": 1}, "name": "rm"}</tool_call> `, `A <tool_call>{"arguments": {"a": `,
	},
	"llama3":   {`{"name": "Ada", "parameters": {}}`, `{"name": "get"}`, `Try {"name": "get", "parameters": {}}`},
	"glm":      {"<tool_call>getter</tool_call>"},
	"qwen-xml": {"<tool_call>\n<function=rm>\n</function>\n</tool_call>"},
}
