package card

import (
	"strings"

	"exoc/engine/diffusion"
)

// The sampling that the models' makers advise, which converted repositories often leave out.
var (
	llama = Defaults{Values: sampling(0.6, 0.9, 0)}
	qwen  = Defaults{Values: sampling(0.6, 0.95, 20), NonThinking: new(sampling(0.7, 0.8, 20))}
	oss   = Defaults{Values: sampling(1, 1, 0)}
	kimi  = Defaults{Values: sampling(1, 0.95, 0), NonThinking: new(sampling(0.6, 0.95, 0))}
)

func sampling(temperature, topP float32, topK int32) Values {
	return Values{Temperature: &temperature, TopP: &topP, TopK: &topK}
}

// catalogue has a few models for each size of cluster. Their sizes are rounded.
func catalogue() (cards []Card) {
	const mlx, plain, thinks, toggles = "mlx-community/", "text", "text thinking", "text thinking thinking_toggle"
	for _, m := range []struct {
		id, base, family, quantization, capabilities string
		gigabytes                                    float64
		layers, hidden, kvHeads, context             int
		defaults                                     Defaults
	}{
		{"HuggingFaceTB/SmolLM2-135M-Instruct", "SmolLM2 135M", "llama", "bf16", plain, 0.27, 30, 576, 3, 8192, Defaults{}},
		{mlx + "Qwen3-0.6B-4bit", "Qwen3 0.6B", "qwen", "4bit", toggles, 0.34, 28, 1024, 8, 32768, qwen},
		{mlx + "Llama-3.2-3B-Instruct-4bit", "Llama 3.2 3B", "llama", "4bit", plain, 1.8, 28, 3072, 8, 131072, llama},
		{mlx + "Meta-Llama-3.1-8B-Instruct-4bit", "Llama 3.1 8B", "llama", "4bit", plain, 4.5, 32, 4096, 8, 131072, llama},
		{mlx + "Qwen3.5-9B-4bit", "Qwen3.5 9B", "qwen", "4bit", toggles, 6, 32, 4096, 4, 262144, qwen},
		{mlx + "gpt-oss-20b-MXFP4-Q8", "GPT-OSS 20B", "gpt-oss", "MXFP4-Q8", thinks, 12, 24, 2880, 8, 131072, oss},
		{mlx + "gemma-4-26b-a4b-it-4bit", "Gemma 4 26B A4B", "gemma", "4bit", plain, 16, 30, 2816, 8, 262144, Defaults{Values: sampling(1, 0.95, 64)}},
		{mlx + "Qwen3.6-27B-4bit", "Qwen3.6 27B", "qwen", "4bit", toggles, 16, 64, 5120, 4, 262144, qwen},
		{mlx + "Qwen3.6-35B-A3B-4bit", "Qwen3.6 35B A3B", "qwen", "4bit", toggles, 20, 40, 2048, 2, 262144, qwen},
		{mlx + "Llama-3.3-70B-Instruct-4bit", "Llama 3.3 70B", "llama", "4bit", plain, 40, 80, 8192, 8, 131072, llama},
		{mlx + "Qwen3-Coder-Next-4bit", "Qwen3 Coder Next", "qwen", "4bit", "text code", 45, 48, 2048, 2, 262144, Defaults{Values: sampling(1, 0.95, 40)}},
		{mlx + "Qwen3.5-122B-A10B-4bit", "Qwen3.5 122B A10B", "qwen", "4bit", toggles, 70, 48, 3072, 2, 262144, qwen},
		{mlx + "MiniMax-M2.5-4bit", "MiniMax M2.5", "minimax", "4bit", thinks, 129, 62, 3072, 8, 196608, Defaults{Values: sampling(1, 0.95, 40)}},
		{mlx + "Qwen3.5-397B-A17B-4bit", "Qwen3.5 397B A17B", "qwen", "4bit", toggles, 224, 60, 4096, 2, 262144, qwen},
		{mlx + "DeepSeek-V3.1-4bit", "DeepSeek V3.1", "deepseek", "4bit", toggles, 378, 61, 7168, 128, 131072, Defaults{Values: sampling(0.6, 0.95, 0)}},
		{"moonshotai/Kimi-K2.6", "Kimi K2.6", "kimi", "4bit", toggles, 595, 61, 7168, 64, 262144, kimi},
	} {
		cards = append(cards, Card{
			ModelID: m.id, BaseModel: m.base, Family: m.family, Quantization: m.quantization, Capabilities: strings.Fields(m.capabilities),
			Size: Size{int64(m.gigabytes * 1e9)}, Layers: m.layers, Hidden: m.hidden, KVHeads: m.kvHeads, Context: m.context,
			Tasks: []string{TextGeneration}, Defaults: m.defaults,
		})
	}
	return append(cards, imageCatalogue()...)
}

// imageCatalogue has each model as its makers released it, and as exo has it in 8 and 4 bits.
func imageCatalogue() (cards []Card) {
	const bfl = "black-forest-labs/"
	flux, qwen := diffusion.Description{Family: diffusion.Flux}, diffusion.Description{Family: diffusion.Qwen, Negative: true}
	blocks := map[string]int{diffusion.Flux: 57, diffusion.Qwen: 60}
	gigabytes := map[string][3]int64{diffusion.Flux: {34, 21, 15}, diffusion.Qwen: {58, 37, 27}}
	for _, m := range []struct {
		id, base string
		kind     diffusion.Description
		inputs   int
	}{
		{bfl + "FLUX.1-schnell", "FLUX.1 Schnell", flux, 0},
		{bfl + "FLUX.1-dev", "FLUX.1 Dev", flux, 0},
		{bfl + "FLUX.1-Krea-dev", "FLUX.1 Krea", flux, 0},
		{bfl + "FLUX.1-Kontext-dev", "FLUX.1 Kontext", flux, 1},
		{"Qwen/Qwen-Image", "Qwen Image", qwen, 0},
		{"Qwen/Qwen-Image-Edit-2509", "Qwen Image Edit", qwen, diffusion.MaxInputs},
	} {
		m.kind.Inputs = m.inputs
		c := imageCard(m.kind, blocks[m.kind.Family])
		c.ModelID, c.BaseModel = m.id, m.base
		for i, quantization := range []string{"bf16", "8bit", "4bit"} {
			if c.Quantization, c.Size.Bytes = quantization, gigabytes[c.Family][i]*1e9; i > 0 {
				c.ModelID = "exolabs/" + shortName(m.id) + "-" + quantization
			}
			cards = append(cards, c)
		}
	}
	return cards
}
