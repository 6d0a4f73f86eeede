//go:build !linux

package collective

import "os"

func anonymousFile() (*os.File, error) {
	f, err := os.CreateTemp("", "exoc-link")
	if err != nil {
		return nil, err
	}
	return f, os.Remove(f.Name())
}
