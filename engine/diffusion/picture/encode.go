package picture

import (
	"bytes"
	"cmp"
	"fmt"
	"image"
	"image/jpeg"
	"image/png"
	"io"
	"strings"

	"github.com/HugoSmits86/nativewebp"
)

// Format is that of a file. Its media type is "image/" and this.
type Format string

// The formats that are read and written.
const (
	PNG  Format = "png"
	JPEG Format = "jpeg"
	WebP Format = "webp"
)

// ParseFormat takes a format's name or a file's extension, in any letter case.
func ParseFormat(name string) (Format, error) {
	switch f := Format(strings.ToLower(strings.TrimPrefix(name, "."))); f {
	case PNG, JPEG, WebP:
		return f, nil
	case "jpg":
		return JPEG, nil
	}
	return "", fmt.Errorf("cannot write a picture as %.20q; use png, jpeg or webp", name)
}

// Encode writes a file. PNG and WebP lose nothing. JPEG has a quality from 1 to 100, or 0 for 95.
func Encode(w io.Writer, p image.Image, format Format, quality int) error {
	switch format {
	case JPEG:
		return jpeg.Encode(w, p, &jpeg.Options{Quality: cmp.Or(quality, 95)})
	case WebP:
		var file bytes.Buffer // that library drops a writer's errors
		err := nativewebp.Encode(&file, p, nil)
		if err == nil {
			_, err = file.WriteTo(w)
		}
		return err
	}
	return png.Encode(w, p)
}
