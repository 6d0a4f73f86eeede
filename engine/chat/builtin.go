package chat

import (
	_ "embed" // for the templates
	"encoding/json"
	"strings"
)

// DeepSeek gives V3.2 and V4 a Python program in place of a template. These write what it writes.
var (
	//go:embed templates/deepseek.jinja
	deepSeek string
	//go:embed templates/deepseek_v32.jinja
	deepSeekV32 string
	//go:embed templates/deepseek_v4.jinja
	deepSeekV4 string
)

// Builtin returns our own template for a model type or GGUF architecture whose makers ship none, or else "".
func Builtin(family string) string {
	switch family {
	case "deepseek_v32", "deepseek32":
		return `{%- set asking_roles = ['user'] -%}` + deepSeek + deepSeekV32
	case "deepseek_v4", "deepseek4":
		return `{%- set asking_roles = ['user', 'tool'] -%}` + deepSeek + deepSeekV4
	}
	return ""
}

// modelConfig is what config.json tells of the template.
type modelConfig struct {
	Type    string `json:"model_type"`
	Drafted int    `json:"dspark_block_size"`
}

// parse leaves faults to the model's loader, which takes more than JSON, such as Nemotron-H's Infinity.
func (c *modelConfig) parse(text []byte) error {
	_ = json.Unmarshal(text, c)
	return nil
}

// template keeps the folder's own, unless that is the stopgap in MLX's copies of V4, which knows no tools.
func (c modelConfig) template(own string) string {
	stopgap := strings.Contains(own, "thinking_mode|default('chat')") && !strings.Contains(own, "｜DSML｜")
	switch ours := Builtin(c.Type); {
	case ours == "" || own != "" && !stopgap:
		return own
	case c.Drafted > 0: // V4's releases, unlike its preview, have a drafter and one more level of effort
		return `{%- set three_efforts = true -%}` + ours
	default:
		return ours
	}
}
