package picture

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const photos = "../../../testdata/images/photos"

func read(t testing.TB, name string) []byte {
	t.Helper()
	file, err := os.ReadFile(filepath.Join(photos, name))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func names(t testing.TB) (all []string) {
	paths, _ := filepath.Glob(photos + "/*.*")
	if len(paths) == 0 {
		t.Fatal("there are no photos")
	}
	for _, path := range paths {
		all = append(all, filepath.Base(path))
	}
	return all
}

// distance returns the mean difference of two pictures' levels.
func distance(t *testing.T, got *image.RGBA, want image.Image) (mean float64) {
	t.Helper()
	if got.Rect != want.Bounds() || !got.Opaque() {
		t.Fatalf("got %v, opaque %t; want %v", got.Rect, got.Opaque(), want.Bounds())
	}
	for i := 0; i < len(got.Pix); i += 4 {
		r, g, b, _ := want.At(i/4%got.Rect.Dx(), i/4/got.Rect.Dx()).RGBA()
		for c, level := range []uint32{r, g, b} {
			d := float64(got.Pix[i+c]) - float64(level>>8)
			mean += max(d, -d)
		}
	}
	return mean / float64(len(got.Pix)/4*3)
}

func TestDecodeAsPillow(t *testing.T) {
	for _, name := range names(t) {
		t.Run(name, func(t *testing.T) {
			got, err := Decode(bytes.NewReader(read(t, name)))
			if err != nil {
				t.Fatal(err)
			}
			want, err := png.Decode(bytes.NewReader(read(t, "seen/"+name+".png")))
			if err != nil {
				t.Fatal(err)
			}
			bound := 0.5 // for rounding
			if name == "progressive.jpg" || strings.HasPrefix(name, "lossy") {
				bound = 4 // Pillow smooths halved colour planes, and here a colour moves by up to 10 a pixel
			}
			if d := distance(t, got, want); d > bound {
				t.Errorf("levels differ by %.2f", d)
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	sized := func(width, height uint32) []byte {
		file := read(t, "alpha.png")
		binary.BigEndian.PutUint64(file[16:], uint64(width)<<32|uint64(height))
		binary.BigEndian.PutUint32(file[29:], crc32.ChecksumIEEE(file[12:29]))
		return file
	}
	progressive := read(t, "progressive.jpg")
	lastScan := progressive[bytes.LastIndex(progressive, []byte{0xff, scan}) : len(progressive)-2]
	cut := func(name string) []byte { return read(t, name)[:len(read(t, name))-9] }
	for want, files := range map[string][][]byte{
		"a side may have": {sized(maxSide+1, 1)}, "100 scans": {bytes.Replace(progressive, lastScan, bytes.Repeat(lastScan, maxScans), 1)},
		"16384x16384": {sized(16384, 16384)}, "100 MiB": {make([]byte, MaxBytes+1)}, "empty": {nil}, "not a PNG": {[]byte("hello")},
		"cut short": {cut("alpha.png"), cut("turned-6.jpg"), cut("progressive.jpg"), cut("lossy.webp")},
		"HEIC":      {[]byte("\x00\x00\x00\x18ftypheic\x00\x00\x00\x00mif1heic")}, "AVIF": {read(t, "refused/a.avif")},
		"GIF": {read(t, "refused/a.gif")}, "TIFF": {read(t, "refused/a.tiff")}, "BMP": {read(t, "refused/a.bmp")},
		"animated": {read(t, "refused/a.webp")}, "SVG": {[]byte("<?xml version='1.0'?>\n<svg/>")},
	} {
		for i, file := range files {
			if _, _, err := inspect(file); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("file %d: got %v, want %q", i, err, want)
			}
		}
	}
}

func TestEncode(t *testing.T) {
	want, err := Decode(bytes.NewReader(read(t, "turned.png")))
	if err != nil {
		t.Fatal(err)
	}
	for name, bound := range map[string]float64{".PNG": 0, "webp": 0, ".jpg": 4} {
		var file bytes.Buffer
		format, err := ParseFormat(name)
		if err != nil || Encode(&file, want, format, 0) != nil {
			t.Fatalf("cannot write %s: %v", name, err)
		}
		got, kind, err := image.Decode(&file)
		if err != nil || kind != string(format) || distance(t, want, got) > bound {
			t.Errorf("%s came back changed, as %s: %v", name, kind, err)
		}
	}
}

func FuzzInspect(f *testing.F) {
	for _, name := range names(f) {
		f.Add(read(f, name))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		if _, orientation, err := inspect(file); err == nil && (orientation < 1 || orientation > 8) {
			t.Errorf("the orientation is %d", orientation)
		}
		if header, _, err := image.DecodeConfig(bytes.NewReader(file)); err == nil && max(header.Width, header.Height) <= 256 {
			if p, err := Decode(bytes.NewReader(file)); err == nil && !p.Opaque() {
				t.Error("some pixels were not written")
			}
		}
	})
}
