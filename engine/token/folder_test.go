package token

import (
	"bytes"
	"encoding/base64"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

const encoders = "../../testdata/images/encoders/"

var folderKinds = map[string]struct {
	open  func(fs.FS) (*Tokenizer, error)
	files []string
}{
	"clip": {OpenCLIP, []string{"vocab.json", "merges.txt", "tokenizer_config.json"}},
	"qwen": {OpenQwen2, []string{"vocab.json", "merges.txt", "tokenizer_config.json"}},
	"t5":   {OpenT5, []string{"spiece.model"}},
}

func someFiles(t testing.TB, folder string, names ...string) fstest.MapFS {
	files := fstest.MapFS{}
	for _, name := range names {
		files[name] = &fstest.MapFile{Data: readFile(t, filepath.Join(folder, name))}
	}
	return files
}

// checkWholeTexts compares with what transformers gave; see tiny_encoders.py.
func checkWholeTexts(t *testing.T, kind string, files fs.FS, folder string) {
	t.Helper()
	tokenizer, err := folderKinds[kind].open(files)
	if err != nil {
		t.Fatal(err)
	}
	want := readJSON[struct {
		Texts []string  `json:"texts"`
		IDs   [][]int32 `json:"ids"`
	}](t, filepath.Join(folder, "ids.json"))
	for i, text := range want.Texts {
		if got := slices.Concat(tokenizer.Prefix(), encode(t, tokenizer, text), tokenizer.Suffix()); !slices.Equal(got, want.IDs[i]) {
			t.Errorf("%s: text %d, %+.80q:\n got %v\nwant %v", kind, i, text, got[:min(len(got), 40)], want.IDs[i][:min(len(want.IDs[i]), 40)])
		}
	}
}

func TestFolders(t *testing.T) {
	for name, kind := range folderKinds {
		checkWholeTexts(t, name, os.DirFS(encoders+name+"/json"), encoders+name)
		files := someFiles(t, encoders+name, kind.files...)
		checkWholeTexts(t, name, files, encoders+name)
		if merges := files["merges.txt"]; merges != nil { // as Windows saves it
			merges.Data = append([]byte("\ufeff"), bytes.ReplaceAll(merges.Data, []byte("\n"), []byte("\r\n\r\n"))...)
			checkWholeTexts(t, name, files, encoders+name)
		}
	}
}

func TestFoldersNameWhatIsMissingOrCutShort(t *testing.T) {
	for name, kind := range folderKinds {
		for _, file := range kind.files {
			files := someFiles(t, encoders+name, kind.files...)
			refused := func() {
				if _, err := kind.open(files); err == nil || !strings.Contains(err.Error(), file) {
					t.Errorf("%s, %s: error %v", name, file, err)
				}
			}
			if files[file].Data = files[file].Data[:len(files[file].Data)/2]; file != "merges.txt" { // whose half may be sound
				refused()
			}
			delete(files, file)
			refused()
		}
	}
}

// FuzzFolders also reads the lines of a file as a GGUF tokenizer: a merge, and then tokens.
func FuzzFolders(f *testing.F) {
	f.Add(readFile(f, encoders+"t5/spiece.model"), "Ａﬁ e\u0301")
	f.Add([]byte(`{"normalizer":{"type":"Precompiled","precompiled_charsmap":"`+base64.StdEncoding.EncodeToString([]byte("\x04\x00\x00\x00\x00\x04\x00\x00a\x00"))+
		`"},"model":{"vocab":[["<pad>",0],["</s>",0],["<unk>",0],["a",-1]]}}`), "a b")
	f.Add([]byte("#version\na b</w>\n"), "AB ab")
	f.Add([]byte("a b\na\nb\nab\n\u2581\n<0x20>"), "ab b")
	f.Fuzz(func(t *testing.T, data []byte, text string) {
		lines := strings.Split(string(data), "\n")
		g := GGUF{Pre: "qwen2", Merges: lines[:1], Tokens: lines[1:], BOS: none, Unknown: int32(len(text)%3) - 1}
		for _, piece := range g.Tokens {
			g.Types, g.Scores = append(g.Types, int32(len(piece)%7)), append(g.Scores, float32(len(piece)%3))
		}
		for _, g.Model = range []string{"gpt2", "llama", "gemma4"} {
			if tokenizer, err := FromGGUF(g); err == nil {
				checkIDs(t, tokenizer, text)
			}
		}
		for _, name := range []string{"tokenizer.json", "spiece.model", "merges.txt"} {
			files := fstest.MapFS{
				name: {Data: data}, "tokenizer_config.json": {Data: []byte("{}")},
				"vocab.json": {Data: []byte(`{"a":0,"b</w>":1,"ab</w>":2,"<|startoftext|>":3,"<|endoftext|>":4}`)},
			}
			for _, kind := range folderKinds {
				if tokenizer, err := kind.open(files); err == nil {
					checkIDs(t, tokenizer, text)
				}
			}
		}
	})
}
