package cli

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"exoc/engine"
)

const (
	tinyModels = "../testdata/models/"
	tiny       = tinyModels + "llama-f32"
	// mainVariable turns the test binary into exoc.
	mainVariable = "EXOC_TEST_MAIN"
)

func TestMain(m *testing.M) {
	if os.Getenv(mainVariable) != "" {
		os.Exit(Main(os.Args, os.Stdin, os.Stdout, os.Stderr))
	}
	if err := errors.Join(os.Setenv("HF_HUB_OFFLINE", "1"), os.Setenv("EXOC_DEVICE", "cpu"), os.Setenv("EXOC_CLUSTER_LISTEN", "off"), os.Unsetenv("EXOC_JOIN")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// words splits a command line at spaces. TINY stands for the tiny model, _ for a space, and a lone _ for nothing.
func words(line string) (args []string) {
	for word := range strings.FieldsSeq(line) {
		if !strings.Contains(word, "/") {
			word = strings.NewReplacer("TINY", tiny, "_", " ").Replace(word)
		}
		if word == " " {
			word = ""
		}
		args = append(args, word)
	}
	return args
}

type result struct {
	line, stdout, stderr string
	status               int
}

func exoc(stdin, line string, more ...string) result {
	var stdout, stderr strings.Builder
	status := Main(slices.Concat([]string{"exoc"}, words(line), more), strings.NewReader(stdin), &stdout, &stderr)
	return result{line, stdout.String(), stderr.String(), status}
}

// exocProcess is for what only a real process shows. It is killed if it hangs.
func exocProcess(t *testing.T, line string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, os.Args[0], words(line)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), mainVariable+"=1"), new(strings.Builder)
	return cmd
}

func decode[T any](t *testing.T, r result) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.stdout), &value); err != nil || r.status != 0 {
		t.Fatalf("%v in %+v", err, r)
	}
	return value
}

// refused checks for a failure with no result, and one line that says all that is wanted.
func (r result) refused(t *testing.T, wants ...string) {
	t.Helper()
	if r.status != exitFailure || r.stdout != "" || !strings.HasPrefix(r.stderr, "exoc: ") || strings.Count(r.stderr, "\n") != 1 ||
		slices.ContainsFunc(wants, func(want string) bool { return strings.Count(r.stderr, want) != 1 }) {
		t.Errorf("got %+v, want one line with %q", r, wants)
	}
}

func TestHelp(t *testing.T) {
	for _, command := range []string{
		"", "run", "serve", "tokenize", "perplexity", "plan", "pull", "list", "rm", "doctor", "completion", "bench", "bench decode", "bench prefill", "bench kernel", "bench collective",
	} {
		lines := []string{command + " --help", command + " -h", "-h " + command, "help " + command}
		if command != "" && command != "bench" {
			lines = append(lines, command+" a -h", command+" --help a b", command+" a --log-level warn -help")
		} else {
			lines = append(lines, command)
		}
		for _, line := range lines {
			if r := exoc("", line); r.status != 0 || r.stderr != "" || !strings.Contains(r.stdout, strings.TrimSpace("exoc "+command)+" - ") {
				t.Errorf("got %+v, want the help for %q", r, command)
			}
		}
	}
}

func TestBadCommandLines(t *testing.T) {
	for line, want := range map[string]string{
		"nope": `no command "nope"; see exoc --help`, "nope -h": `no command "nope"`, "help nope": `no command "nope"`,
		"bench nope": "see exoc bench --help", "--nope": `no flag "nope"`, "run TINY -nope": "put -- before",
		"run": "write: exoc run MODEL", "run TINY a b": "arguments (3)", "run TINY": "prompt is empty", "run TINY _": "prompt is empty",
		"run ./nope hi": "does not exist", "run TINY hi --seed": "needs an argument", "list x": "arguments (1)",
		"tokenize TINY hi --chat -": "both a text and --chat", "tokenize TINY --chat -": "JSON object",
		"perplexity TINY": "MODEL FILE", "perplexity TINY ./nope": "./nope", "perplexity TINY -": "0 tokens",
		"bench decode --tokens 0": "0 tokens", "bench prefill --depth -1": "depth -1", "bench decode --batch 0": "batch of 0",
		"bench decode --batch 1025": "1025", "bench decode --tokens 9 --context 8": "context of 8", "bench decode --top-p 2": "top-p is 2",
		"bench decode --shape 3b": `no shape "3b"`, "bench decode --format q3": `no format "Q3"`, "bench decode TINY --shape 8b": "for random weights",
		"bench decode --format bf16 --quantize q4": "not both", "bench kernel --device cpu,cpu": "only one", "doctor x": "arguments (1)",
		"bench decode TINY --layers 0": "--layers is 0", "bench decode TINY --layers 99": "cannot keep 99 layers", "plan": "arguments (0)",
		"bench decode ./no.json": "no such file", "plan TINY --context 99999": "beyond the model's own",
		"bench kernel nope": `no kernel "nope"`, "bench kernel --threads 0": "--threads is 0",
		"bench collective --shards 1": "1 shards", "bench collective --shards 33": "33 shards", "bench collective --transport x": `"x"`,
	} {
		exoc("", line).refused(t, want)
	}
}

// The model does not exist, so each of these is refused before anything is loaded or downloaded.
func TestBadFlagValues(t *testing.T) {
	for flags, want := range map[string]string{
		"--shards 0": "--shards is 0", "--shards 33": "33 shards", "--shards two": `"two"`, "--threads -1": "--threads is -1",
		"--threads 1025": "1025 threads", "--context 0": "--context is 0", "--context 99999999": "99999999", "--chunk 0": "--chunk is 0",
		"--chunk 4097": "4097", "--shares 1,x": "not a list", "--shares 1,0": "positive", "--shares 1,1 --shards 3": "2 shares for 3",
		"--split x": `split "x"`, "--transport x": `transport "x"`, "--device x": `device "x"`, "--quantize q3": `"q3"`, "--kv x": `type "x"`,
		"--stages 0": "--stages is 0", "--stages 2": "2 stages for 1", "--payload f16": `payload "f16"`, "--trace _": "--trace is empty",
		"--quantize q4 --quantize-ignore lm_head,": "unquantized is empty", "--quantize-shared q5": `experts "q5"`,
		"--draft-depth 16": "16 guesses", "--max-tokens 0": "--max-tokens is 0", "--temperature -1": "temperature is -1", "--temperature nan": "NaN",
		"--top-k -7": "top-k is -7", "--top-p 1.5": "top-p is 1.5", "--min-p 2": "min-p is 2",
		"--repeat-penalty 0": "1 turns it off", "--repeat-penalty 101": "101", "--presence-penalty inf": "+Inf", "--frequency-penalty -101": "-101",
		"--seed -1": `"-1"`, "--stop _": "--stop is empty", "--logprobs 1": "add --json", "--logprobs -1 --json": "--logprobs is -1",
		"--raw --system x": "give only one", "--log-level x": `level "x"`, "--log-level 77": `level "77"`, "--log-level _": `level ""`,
	} {
		exoc("", "run ./nope hi "+flags).refused(t, want)
	}
}

func TestPromptsAndFlagOrder(t *testing.T) {
	const flags = " --raw --json --max-tokens 1 "
	for _, tc := range []struct{ stdin, line, prompt string }{
		{"", "run" + flags + "TINY hi", "hi"},
		{"", "run TINY" + flags + "hi", "hi"},
		{"unread", "--log-level error run --draft off TINY hi --shards=2" + flags, "hi"},
		{"", "run" + flags + "TINY -- --help", "--help"},
		{"", "run" + flags + "-- TINY --", "--"},
		{"", "run TINY --stop -- hi" + flags, "hi"},
		{"", "run TINY --stop -h hi" + flags, "hi"},
		{"", "run TINY -_a_list" + flags, "- a list"},
		{"", "run TINY --json_is_a_flag" + flags, "--json is a flag"},
		{"", "run TINY -5+3" + flags, "-5+3"},
		{"hi", "run TINY -" + flags, "hi"},
		{"", "run TINY help" + flags, "help"},
		{"\ufeffa\r\nb\rc\n", "run TINY" + flags, "a\nb\nc\n"},
		{"\xff\xfea\x00", "run TINY" + flags, "a"},
		{"hi\n", "run TINY --json --max-tokens 1 --system be_brief",
			"<|im_start|>system\nbe brief<|im_end|>\n<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"},
	} {
		reply := decode[engine.Reply](t, exoc(tc.stdin, tc.line))
		if want := decode[tokenized](t, exoc(tc.prompt, "tokenize TINY --json")).Tokens; !slices.Equal(reply.PromptTokens, want) || len(reply.Tokens) != 1 {
			t.Errorf("%s: got %+v, want one token after %q", tc.line, reply, tc.prompt)
		}
	}
}

type tokenized struct {
	Tokens []int32
	Text   string
}

func TestTokenize(t *testing.T) {
	for _, text := range []string{"", "\ufeff a\r\n\tb \x00 é\n\n"} {
		if got := decode[tokenized](t, exoc(text, "tokenize TINY --json")); got.Text != text || got.Tokens == nil {
			t.Errorf("%q came back as %+v", text, got)
		}
	}
	if r := exoc("", "tokenize TINY", "<|im_start|><|im_end|>"); r.stdout != "1 2\n" {
		t.Errorf("got %+v, want the ids 1 and 2", r)
	}
	chat := decode[tokenized](t, exoc("\ufeff"+`{"messages": [{"role": "user", "content": "a\r\n"}]}`, "tokenize TINY --chat - --json"))
	if chat.Text != "<|im_start|>user\na\r\n<|im_end|>\n" {
		t.Errorf("the chat is %q", chat.Text)
	}
	exoc("a\xff", "tokenize TINY").refused(t, "offset 1")
}

// shape reduces JSON to its kinds, and a list to its first element's.
func shape(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for key := range v {
			v[key] = shape(v[key])
		}
		return v
	case []any:
		return []any{shape(append(v, nil)[0])}
	case nil:
		return nil
	default:
		return reflect.Zero(reflect.TypeOf(v)).Interface()
	}
}

func TestJSONFields(t *testing.T) {
	for line, fields := range map[string]string{
		"run TINY hi --max-tokens 3 --logprobs 2": `{"text": "", "prompt_tokens": [0], "tokens": [0], "finish_reason": "",
			"logprobs": [[{"token": 0, "logprob": 0}]], "prefill_tok_s": 0, "decode_tok_s": 0}`,
		"tokenize TINY hi":                 `{"tokens": [0], "text": ""}`,
		"perplexity TINY -":                `{"perplexity": 0, "tokens": 0}`,
		"bench decode TINY --tokens 2":     `{"tok_s": 0, "limit_fraction": 0}`,
		"plan TINY":                        `{"weight_bytes": 0, "active_bytes": 0, "kv_bytes_per_token": 0, "fits": false, "total_bytes": 0}`,
		"bench collective --transport shm": `{"results": [{"transport": "", "algorithm": "", "chosen": false, "sealed": false, "bytes": 0, "us": 0, "link_bytes_s": 0}]}`,
	} {
		got := decode[map[string]any](t, exoc("a text to score", line+" --json"))
		for key, want := range decode[map[string]any](t, result{stdout: fields}) {
			if diff := cmp.Diff(want, shape(got[key])); diff != "" {
				t.Errorf("%s: %s (-want +got):\n%s", line, key, diff)
			}
		}
	}
}

func TestStopStrings(t *testing.T) {
	const line = "run TINY hi --max-tokens 100"
	whole := exoc("", line).stdout
	word := strings.Index(whole, " ")
	if word < 1 {
		t.Fatalf("the reply %q has no space to stop at", whole)
	}
	space := " " + string([]rune(whole[word:])[1])
	for _, tc := range []struct{ stop, want string }{
		{space, whole[:word] + "\n"},
		{" ", whole[:word] + "\n"},
		{space + ",unsaid", whole},
	} {
		if r := exoc("", line, "--stop", tc.stop, "--stop=unsaid"); r.stdout != tc.want {
			t.Errorf("with --stop %q got %+v, want %q", tc.stop, r, tc.want)
		}
	}
}

func TestFullContextIsReported(t *testing.T) {
	r := exoc("", "run TINY hi --context 16 --json")
	if reply := decode[engine.Reply](t, r); reply.FinishReason != engine.FinishLength || !strings.Contains(r.stderr, "context is full") {
		t.Errorf("got %+v", r)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestFullDisk(t *testing.T) {
	for _, line := range []string{"run TINY hi", "run TINY hi --max-tokens 2 --json", "tokenize TINY hi", "perplexity TINY -"} {
		var stderr strings.Builder
		status := Main(words("exoc "+line), strings.NewReader("a text to score"), fullDisk{}, &stderr)
		result{line, "", stderr.String(), status}.refused(t, "no space left")
	}
}

// Ranks share standard error, so Run returns only when they have gone too.
func TestClosedPipeEndsQuietly(t *testing.T) {
	reader, writer, err := os.Pipe()
	check(t, err, reader.Close())
	defer writer.Close()
	cmd := exocProcess(t, "run TINY hi --shards 2")
	cmd.Stdout = writer
	if err := cmd.Run(); err == nil || !strings.Contains(err.Error(), "broken pipe") || cmd.Stderr.(*strings.Builder).Len() > 0 {
		t.Errorf("got %v and %q, want a quiet end by SIGPIPE", err, cmd.Stderr)
	}
}

func TestInterruptWhileReadingInput(t *testing.T) {
	cmd := exocProcess(t, "run TINY")
	stdin, err := cmd.StdinPipe()
	check(t, err, cmd.Start())
	_, err = io.WriteString(stdin, strings.Repeat("x", 1<<20)) // more than a pipe holds, so the command is reading
	check(t, err, cmd.Process.Signal(os.Interrupt))
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != exitInterrupted {
		t.Errorf("got %v, want the status %d", err, exitInterrupted)
	}
}
