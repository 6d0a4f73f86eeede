package server

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"slices"

	"exoc/engine"
)

// responseTool has the fields of every type of tool. To the model each is a function.
type responseTool struct {
	openAITool
	Namespace string           `json:"namespace"`
	Tools     []jsontext.Value `json:"tools"` // of a namespace, or of a choice
	Mode      string           `json:"mode"`  // of a choice
	Execution string           `json:"execution"`
	Format    struct {
		Syntax     string `json:"syntax"`
		Definition string `json:"definition"`
	} `json:"format"`
	Environment struct {
		Type string `json:"type"`
	} `json:"environment"`
}

// responseTools are those of a request, by the names that the model knows.
type responseTools struct {
	names  []string
	byName map[string]*responseTool
}

// builtInTools are defined by OpenAI and run by the client. field is where a call's item has its arguments.
var builtInTools = map[string]struct{ field, description, parameters string }{
	"local_shell": {"action", "Runs a program with its arguments, and returns its output.", `{"type":"object","properties":{` +
		`"type":{"type":"string","const":"exec"},"command":{"type":"array","items":{"type":"string"},"minItems":1},` +
		`"working_directory":{"type":"string"},"timeout_ms":{"type":"integer","minimum":1}},"required":["type","command"],"additionalProperties":false}`},
	"shell": {"action", "Runs shell commands, and returns their output.", `{"type":"object","properties":{` +
		`"commands":{"type":"array","items":{"type":"string"},"minItems":1},"timeout_ms":{"type":"integer","minimum":1}},` +
		`"required":["commands"],"additionalProperties":false}`},
	"apply_patch": {"operation", `Creates, changes or deletes a file. In diff, "@@" starts a hunk, and a line starts with "+" (added), ` +
		`"-" (removed) or a space (kept). A new file has only added lines.`, `{"type":"object","properties":{` +
		`"type":{"type":"string","enum":["create_file","update_file","delete_file"]},"path":{"type":"string"},"diff":{"type":"string"}},` +
		`"required":["type","path","diff"],"additionalProperties":false}`},
	"tool_search": {field: "arguments"},
}

// fullName leaves out "functions", which is the namespace of tools that have none.
func fullName(namespace, name string) string {
	if namespace == "" || namespace == "functions" {
		return name
	}
	return namespace + "." + name
}

func (t *responseTool) fullName() string {
	if _, builtIn := builtInTools[t.Type]; builtIn {
		return t.Type
	}
	return fullName(t.Namespace, t.tool().Name)
}

// addTools returns the names of those that it adds. A later tool replaces an earlier one of its name.
func (c *responseConversation) addTools(param string, list []jsontext.Value) ([]string, error) {
	return c.addToolsIn(nil, param, list)
}

func (c *responseConversation) addToolsIn(namespace *responseTool, param string, list []jsontext.Value) (names []string, err error) {
	for i, raw := range list {
		t, at := new(responseTool), fmt.Sprint(param, ".", i)
		if err := decode(raw, t, at); err != nil {
			return nil, err
		}
		t.Type = cmp.Or(t.Type, "function")
		builtIn, isBuiltIn := builtInTools[t.Type]
		switch {
		case t.Type == "namespace" && (namespace != nil || len(t.Name) > maxNamespace):
			return nil, invalid(at+".name", "a namespace has a name of up to %d bytes, and lies in no other; rename or move it", maxNamespace)
		case t.Type == "namespace":
			inner, err := c.addToolsIn(t, at+".tools", t.Tools)
			if names = append(names, inner...); err != nil {
				return nil, err
			}
			continue
		case t.Type == "web_search": // which Codex sends unless it is told not to
			c.warn("the server cannot search the web, so the tool web_search is left out")
			continue
		case t.Type == "tool_search" && t.Execution != "client": // nothing is deferred, so nothing needs finding
			continue
		case t.Type == "custom":
			c.defineCustom(t)
		case t.Type != "function" && (!isBuiltIn || cmp.Or(t.Environment.Type, "local") != "local"):
			return nil, invalid(at+".type", "the server cannot run this tool of type %.40q; make it a function, and run it in the client", t.Type)
		case builtIn.parameters != "":
			t.Description, t.Parameters, t.Strict = builtIn.description, jsontext.Value(builtIn.parameters), true
		}
		if namespace != nil {
			if t.Namespace = namespace.Name; i == 0 {
				t.Description = joinLines([]string{namespace.Description, t.Description})
			}
		}
		names = append(names, c.addTool(t))
	}
	return names, nil
}

// maxNamespace bounds a name that each of the namespace's tools repeats.
const maxNamespace = 128

func (all *responseTools) addTool(t *responseTool) (name string) {
	if all.byName == nil {
		all.byName = map[string]*responseTool{}
	}
	if name = t.fullName(); all.byName[name] == nil {
		all.names = append(all.names, name)
	}
	all.byName[name] = t
	return name
}

// defineCustom gives a tool that takes free text one argument for it.
func (c *responseConversation) defineCustom(t *responseTool) {
	input := object{"type": "string", "description": "The tool's whole input, as plain text."}
	if t.Format.Syntax == "regex" {
		input["pattern"], t.Strict = "^(?:"+t.Format.Definition+")$", true
	} else if t.Format.Definition != "" {
		c.warn("a custom tool's Lark grammar is shown to the model, but not enforced")
		t.Description += "\nThe argument \"input\" must follow this grammar:\n" + t.Format.Definition
	}
	t.Parameters, _ = encode(object{"type": "object", "properties": object{"input": input}, "required": []string{"input"}, "additionalProperties": false})
}

// customInput returns the text in a custom tool's arguments, whatever the model named it. Any others go as they are, for the tool to refuse.
func customInput(arguments string) string {
	var fields map[string]string
	if decode([]byte(arguments), &fields, "") == nil {
		for name, text := range fields {
			if name == "input" || len(fields) == 1 {
				return text
			}
		}
	}
	return arguments
}

// choose sets a query's tools, and which of them it must call.
func (all *responseTools) choose(q *query, raw jsontext.Value) (err error) {
	names := all.names
	if raw.Kind() == '{' {
		names, err = all.chooseAmong(&q.Rules, raw)
	} else if given(raw) {
		var choice toolChoice
		err = decode(raw, &choice, "tool_choice")
		q.Rules.Choice = choice.mode
	}
	for _, name := range names {
		tool := all.byName[name].tool()
		tool.Name = name
		q.Tools = append(q.Tools, tool)
	}
	return err
}

// chooseAmong reads a choice of one tool, or of several that are allowed. It returns those to offer.
func (all *responseTools) chooseAmong(rules *engine.Rules, raw jsontext.Value) ([]string, error) {
	var choice responseTool
	if err := decode(raw, &choice, "tool_choice"); err != nil {
		return nil, err
	} else if choice.Type != "allowed_tools" {
		rules.Choice, rules.Name = "named", cmp.Or(choice.fullName(), choice.Type)
		return all.names, nil
	}
	allowed := map[string]bool{}
	for i, raw := range choice.Tools {
		t, at := new(responseTool), fmt.Sprint("tool_choice.tools.", i)
		if err := decode(raw, t, at); err != nil {
			return nil, err
		} else if allowed[t.fullName()] = true; all.byName[t.fullName()] == nil {
			return nil, invalid(at, "it is not among the tools")
		}
	}
	rules.Choice = choice.Mode
	return slices.DeleteFunc(slices.Clone(all.names), func(name string) bool { return !allowed[name] }), nil
}
