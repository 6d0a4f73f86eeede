package hub

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"
)

// ExoData returns the folder in which exo keeps its models and cards.
func ExoData() string {
	home := os.Getenv("EXO_HOME")
	if filepath.IsAbs(home) {
		return home
	} else if home != "" || runtime.GOOS != "linux" {
		return expandTilde("~/" + cmp.Or(home, ".exo"))
	}
	return filepath.Join(xdgData(), "exo")
}
