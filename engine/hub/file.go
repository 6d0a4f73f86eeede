package hub

import (
	"context"
	"crypto/sha1" //nolint:gosec // Git names its objects by SHA-1.
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"unicode"
)

// File is one file of a repository. It has the one hash that the hub gives.
type File struct {
	Path    string `json:"path"`
	Size    int64  `json:"size"`
	SHA256  string `json:"sha256,omitempty"`
	GitSHA1 string `json:"git_sha1,omitempty"`
}

var (
	hashPattern = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
	errHash     = errors.New("its bytes do not match the hub's checksum")
)

func (f File) hash() string { return f.SHA256 + f.GitSHA1 }

// Hashed is false for a file of a user's or of another program's, until someone asks for its Sum.
func (f File) Hashed() bool { return f.hash() != "" }

// IsWeights tells a safetensors or GGUF file from the small files beside it.
func (f File) IsWeights() bool {
	return hasExtension(f.Path, ".safetensors") || hasExtension(f.Path, ".gguf")
}

func (f *File) setHash(hash string) {
	if len(hash) == 2*sha256.Size {
		f.SHA256 = hash
	} else {
		f.GitSHA1 = hash
	}
}

// digest is as long as a commit's name.
func digest(parts ...any) string {
	return fmt.Sprintf("%.20x", sha256.Sum256(fmt.Appendf(nil, "%#v", parts)))
}

// safePath reports whether path stays inside a folder and is safe to print.
func safePath(path string) bool {
	return fs.ValidPath(path) && path != "." &&
		!strings.ContainsFunc(path, func(r rune) bool { return r == '\\' || unicode.IsControl(r) })
}

// Sum returns the hash of r, of the kind that this file has, or else its SHA-256.
func (f File) Sum(ctx context.Context, r io.Reader) (string, error) {
	sum := sha256.New()
	if f.SHA256 == "" && f.Hashed() {
		sum = sha1.New() //nolint:gosec // As above.
		sum.Write(fmt.Appendf(nil, "blob %d\x00", f.Size))
	}
	for err := error(nil); !errors.Is(err, io.EOF); {
		if err != nil {
			return "", err
		}
		if err = ctx.Err(); err == nil {
			_, err = io.CopyN(sum, r, 64<<20)
		}
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}

// verify returns errHash unless r holds exactly this file.
func (f File) verify(ctx context.Context, r io.Reader) error {
	sum, err := f.Sum(ctx, r)
	if err == nil && sum != f.hash() {
		return errHash
	}
	return err
}

// isAt reports whether path holds exactly this file.
func (f File) isAt(ctx context.Context, path string) bool {
	if size, ok := fileSize(path); !ok || size != f.Size {
		return false
	}
	r, err := os.Open(path)
	if err != nil {
		return false
	}
	defer r.Close()
	return f.verify(ctx, r) == nil
}

// fileSize follows links, and fails on anything but a regular file.
func fileSize(path string) (int64, bool) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return 0, false
	}
	return info.Size(), true
}

// filesUnder maps the slash-separated path of each readable file to its size.
func filesUnder(dir string) map[string]int64 {
	sizes := map[string]int64{}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, _ error) error {
		if size, ok := fileSize(dir + "/" + path); ok && safePath(path) {
			sizes[path] = size
		}
		return nil
	})
	return sizes
}

// namesIn lists a folder; one that is missing or unreadable holds nothing.
func namesIn(dir string) []string {
	entries, _ := os.ReadDir(dir)
	var names []string
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}
