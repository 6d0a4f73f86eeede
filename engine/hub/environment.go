package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/disk"

	"exoc/engine/internal/modeldir"
)

// Home returns the folder that holds all of exoc's state: EXOC_HOME, or else
// the platform's usual place for data. It does not create the folder.
func Home() (string, error) {
	if home := os.Getenv("EXOC_HOME"); home != "" {
		return filepath.Abs(expandTilde(home))
	}
	home := filepath.Join(xdgData(), "exoc")
	if runtime.GOOS == "darwin" {
		home = expandTilde("~/Library/Application Support/exoc")
	}
	if !filepath.IsAbs(home) {
		return "", errors.New("no folder for exoc's data; set HOME or EXOC_HOME")
	}
	return home, nil
}

// FromEnvironment makes a Hub from EXOC_HOME and the variables that
// huggingface_hub and exo read.
func FromEnvironment() (*Hub, error) {
	home, err := Home()
	if err != nil {
		return nil, err
	}
	address := cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co")
	endpoint, err := url.Parse(strings.TrimRight(address, "/"))
	if err != nil || endpoint.Host == "" || (endpoint.Scheme != "https" && endpoint.Scheme != "http") {
		return nil, fmt.Errorf("HF_ENDPOINT is %q; set it to an address such as https://huggingface.co", address)
	}
	timeout := cmp.Or(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"), "30")
	seconds, err := strconv.ParseUint(timeout, 10, 32)
	if err != nil || seconds == 0 {
		return nil, fmt.Errorf("HF_HUB_DOWNLOAD_TIMEOUT is %q; set it to a whole number of seconds above 0", timeout)
	}
	hfHome := hfPath(filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface"), "HF_HOME")
	token := tokenSource(hfPath(filepath.Join(hfHome, "token"), "HF_TOKEN_PATH"))
	return &Hub{
		cache:      filepath.Join(home, "models"),
		hfCache:    hfPath(filepath.Join(hfHome, "hub"), "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"),
		exoFolders: exoFolders(),
		offline:    isTrue(firstSet("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")) || isTrue(os.Getenv("EXO_OFFLINE")),
		client:     newClient(endpoint, token, time.Duration(seconds)*time.Second),
		pieceSize:  32 << 20,
		freeSpace:  freeSpace,
	}, nil
}

// tokenSource reads the token only when a request needs it, so that a bad token
// file cannot stop a cached model.
func tokenSource(file string) func() (string, error) {
	return func() (string, error) {
		if isTrue(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
			return "", nil
		}
		if token := strings.TrimSpace(firstSet("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")); token != "" {
			return token, nil
		}
		text, err := os.ReadFile(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("read the token: %w; fix that file or set HF_TOKEN", err)
		}
		return strings.TrimSpace(string(modeldir.TrimMark(text))), nil
	}
}

func exoFolders() []string {
	var folders []string
	for _, folder := range slices.Concat(
		[]string{cmp.Or(os.Getenv("EXO_DEFAULT_MODELS_DIR"), filepath.Join(ExoData(), "models"))},
		filepath.SplitList(os.Getenv("EXO_MODELS_DIRS")),
		filepath.SplitList(os.Getenv("EXO_MODELS_READ_ONLY_DIRS")),
	) {
		if folder = expandTilde(folder); folder != "" && !slices.Contains(folders, folder) {
			folders = append(folders, folder)
		}
	}
	return folders
}

func xdgData() string {
	if data := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(data) {
		return data
	}
	return expandTilde("~/.local/share")
}

// hfPath expands "~" and variables, as huggingface_hub does in its paths.
func hfPath(fallback string, variables ...string) string {
	return os.ExpandEnv(expandTilde(cmp.Or(firstSet(variables...), fallback)))
}

func firstSet(variables ...string) string {
	for _, variable := range variables {
		if value := os.Getenv(variable); value != "" {
			return value
		}
	}
	return ""
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

func expandTilde(path string) string {
	if home, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(path, "~/")) {
		return filepath.Join(home, path[1:])
	}
	return path
}

func freeSpace(dir string) (uint64, error) {
	usage, err := disk.Usage(dir)
	if err != nil {
		return 0, fmt.Errorf("measure the free space in %s: %w", dir, err)
	}
	return usage.Free, nil
}
