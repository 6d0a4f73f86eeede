package native_test

import (
	"context"
	"fmt"

	"exoc/engine"
	"exoc/engine/native"
)

// This loads a model on two shards, and asks it a question. The model here has random weights;
// a Hugging Face id such as "HuggingFaceTB/SmolLM2-135M-Instruct" gives a better answer.
func ExampleLoad() {
	ctx := context.Background()
	model, err := native.Load(ctx, "../../testdata/models/llama-f32", native.Options{Shards: 2})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer model.Close()

	streamed := ""
	reply, err := model.Generate(ctx, engine.Request{
		Messages:  []engine.Message{{Role: "user", Content: "What is the capital of France?"}},
		MaxTokens: 8,
		Stream: func(text string) error {
			streamed += text
			return nil
		},
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(len(reply.Tokens), reply.FinishReason, streamed == reply.Text)
	// Output: 8 length true
}
