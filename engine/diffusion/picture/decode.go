package picture

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/draw"
	"io"
	"regexp"

	_ "golang.org/x/image/webp" // encode.go imports the other two formats
)

// Limits on a file. A phone's photo of 50 or 64 megapixels is within them.
const (
	MaxBytes  = 100 << 20
	MaxPixels = 80_000_000
	maxSide   = 1 << 16 // resizing takes hundreds of bytes for each pixel of a side
	maxScans  = 100     // of a JPEG. It takes a few bytes to make one go over all pixels again, and encoders write about ten.
)

// ErrTooLarge marks a file beyond those limits.
var ErrTooLarge = errors.New("the picture is too large")

// Decode reads a PNG, JPEG or WebP file, turns it as its EXIF data says, and lays it over white. Colour profiles are not applied.
// One that is too large, or cut short, is refused before any pixel is decoded.
func Decode(r io.Reader) (*image.RGBA, error) {
	file, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	format, orientation, err := inspect(file)
	if err != nil {
		return nil, err
	}
	stored, _, err := image.Decode(bytes.NewReader(file))
	if err != nil {
		return nil, damaged(format, err)
	}
	if format == WebP {
		widenRange(stored)
	}
	return upright(stored, orientation), nil
}

// inspect decodes no pixels.
func inspect(file []byte) (format Format, orientation int, err error) {
	if len(file) > MaxBytes {
		return "", 0, fmt.Errorf("%w: its file has more than %d MiB; save it as a JPEG, or scale it down", ErrTooLarge, MaxBytes>>20)
	} else if len(file) == 0 {
		return "", 0, errors.New("the picture's file is empty; choose another")
	}
	for _, other := range otherFormats {
		if other.start.Match(file[:min(len(file), 256)]) {
			return "", 0, fmt.Errorf("the picture is %s, which cannot be read; export it as PNG, JPEG or WebP", other.name)
		}
	}
	header, name, err := image.DecodeConfig(bytes.NewReader(file))
	if format = Format(name); exifOf[format] == nil {
		return "", 0, errors.New("the file is not a PNG, JPEG or WebP picture; export it as one of those")
	} else if err != nil {
		return "", 0, damaged(format, err)
	} else if header.Width < 1 || header.Height < 1 {
		return "", 0, damaged(format, errors.New("it has no pixels"))
	} else if header.Width > MaxPixels/header.Height {
		return "", 0, fmt.Errorf("%w: it has %dx%d pixels, and may have %d million; scale it down", ErrTooLarge, header.Width, header.Height, MaxPixels/1_000_000)
	} else if max(header.Width, header.Height) > maxSide {
		return "", 0, fmt.Errorf("%w: it has %dx%d pixels, and a side may have %d; crop it", ErrTooLarge, header.Width, header.Height, maxSide)
	} else if format == JPEG && scansIn(file) > maxScans {
		return "", 0, fmt.Errorf("%w: it has more than %d scans; export it again", ErrTooLarge, maxScans)
	}
	exif, whole := exifOf[format](file)
	if !whole {
		return "", 0, damaged(format, errors.New("it is cut short"))
	}
	return format, orientationIn(exif), nil
}

func damaged(format Format, cause error) error {
	return fmt.Errorf("cannot read the %s file: %w; copy or export the picture again", format, cause)
}

// otherFormats are what people may take for a picture that can be read.
var otherFormats = []struct {
	name  string
	start *regexp.Regexp
}{
	{"an AVIF file", regexp.MustCompile(`(?s)^.{4}ftypavi`)},
	{"a HEIC file", regexp.MustCompile(`(?s)^.{4}ftyp(he|mif1|msf1)`)},
	{"a video", regexp.MustCompile(`(?s)^.{4}ftyp`)},
	{"an animated WebP file", regexp.MustCompile(`(?s)^RIFF.{1,4}WEBPVP8X.*AN(IM|MF)`)},
	{"a GIF file", regexp.MustCompile(`^GIF8`)},
	{"a TIFF or raw file", regexp.MustCompile(`^(II\*\x00|MM\x00\*)`)},
	{"a BMP file", regexp.MustCompile(`^BM`)},
	{"a PDF file", regexp.MustCompile(`^%PDF`)},
	{"an SVG file", regexp.MustCompile(`(?s)^(<.*)?<svg`)},
}

// widenRange mends a lossy WebP. Its levels are those of video, from 16, and package image takes them for JPEG's, from 0.
func widenRange(stored image.Image) {
	planes, ok := stored.(*image.YCbCr)
	if withAlpha, has := stored.(*image.NYCbCrA); has {
		planes = &withAlpha.YCbCr
	} else if !ok {
		return
	}
	widen := func(plane []uint8, from, to, levels float32) {
		for i, v := range plane {
			plane[i] = uint8(min(max((float32(v)-from)*255/levels+to+0.5, 0), 255))
		}
	}
	widen(planes.Y, 16, 0, 219)
	widen(planes.Cb, 128, 128, 224)
	widen(planes.Cr, 128, 128, 224)
}

// upright takes EXIF's orientation, from 1 to 8. It goes row by row, so that a large photo is not held a third time.
func upright(stored image.Image, orientation int) *image.RGBA {
	from := stored.Bounds()
	to := image.NewRGBA(image.Rectangle{Max: from.Size()})
	at, right, down := 0, 4, to.Stride // where a stored row's first pixel goes, and the steps from there
	if orientation >= 5 {
		to.Rect, to.Stride = image.Rect(0, 0, from.Dy(), from.Dx()), 4*from.Dy()
		right, down = to.Stride, 4
	}
	if orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8 {
		at, right = at+right*(from.Dx()-1), -right
	}
	if orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7 {
		at, down = at+down*(from.Dy()-1), -down
	}
	row := image.NewRGBA(image.Rect(0, 0, from.Dx(), 1))
	for y := range from.Dy() {
		draw.Draw(row, row.Rect, image.White, image.Point{}, draw.Src)
		draw.Draw(row, row.Rect, stored, from.Min.Add(image.Pt(0, y)), draw.Over)
		for x := range from.Dx() {
			*(*[4]byte)(to.Pix[at+y*down+x*right:]) = [4]byte(row.Pix[4*x:])
		}
	}
	return to
}
