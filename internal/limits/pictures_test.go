package limits

import (
	"bytes"
	"image"
	"image/jpeg"
	"image/png"
	"io"
	"path/filepath"
	"strings"
)

const pipelines = "../../testdata/images/pipelines/"

var pictureLimits = []limit{
	{"pictures", 10, "1 to 10", asks(`"n": %d`)},
	{"steps", 100, "1 to 100", asks(`"advanced_params": {"num_inference_steps": %d}`)},
	{"side in sixteens", 4096 / 16, "up to 4096", func(r *rig, n int) error { return asks(`"size": "%dx16"`)(r, 16*n) }},
	{"field", 128 << 10, "128 KiB", func(r *rig, n int) error { return r.edit(part("user", filled("a", " ", "", n)), photo(16, 16)) }},
	{"inputs", 3, "3 pictures", func(r *rig, n int) error {
		var inputs []io.Reader
		for range n {
			inputs = append(inputs, photo(16, 16))
		}
		return r.edit(inputs...)
	}},
	{"parts", 64, "64 parts", func(r *rig, n int) error {
		return r.edit(photo(16, 16), strings.NewReader(strings.Repeat(partStart("user")+"a\r\n", max(n-4, 0))))
	}},
	{"form", 128 << 20, "128 MiB", func(r *rig, n int) error {
		r.serve(editor)
		return r.send("/v1/images/edits", formType, filled(string(must(io.ReadAll(form(photo(16, 16))))), " ", "", n))
	}},
	{"file", 100 << 20, "MiB", func(r *rig, n int) error { return r.edit(part("image", filled(gray(16, 16), " ", "", n))) }},
	{"pixels in rows of 10,000", 8000, "80 million", func(r *rig, n int) error { return r.edit(photo(10_000, max(n, 1250))) }},
	{"ratio", 8, "8 times", func(r *rig, n int) error { return r.edit(photo(16*n, 16)) }},
	{"ratio of a line", 8, "crop it", func(r *rig, n int) error { return r.edit(photo(n+max(n-9, 0)*1_000_000, 1)) }},
	{"scans", 100, "100 scans", func(r *rig, n int) error { return r.edit(part("image", bytes.NewReader(progressive(4000, n)))) }},
	{"pixels for a command", 8000, "80 million", func(r *rig, n int) error {
		input := r.file("in.png", strings.NewReader(gray(10_000, max(n, 1250))))
		return r.run(nil, "image", editor(), "A fox", "--input", input, "--size", "32x32", "--steps", "1", "-o", filepath.Join(r.home, "out.png"))
	}},
}

func asks(field string) func(*rig, int) error {
	return func(r *rig, n int) error {
		r.serve(func() string { return pipelines + "FLUX.1-schnell" })
		return r.send("/v1/images/generations", "application/json", text(`{"prompt": "A fox", "size": "16x16", `+field+"}", n))
	}
}

func editor() string { return pipelines + "Qwen-Image-Edit-2509" }

func (r *rig) edit(parts ...io.Reader) error {
	r.serve(editor)
	return r.send("/v1/images/edits", formType, form(parts...))
}

const formType = "multipart/form-data; boundary=border"

// form starts with three parts of its own.
func form(parts ...io.Reader) io.Reader {
	own := partStart("prompt") + "A fox\r\n" + partStart("size") + "32x32\r\n" + partStart("advanced_params") + `{"num_inference_steps": 1}` + "\r\n"
	return io.MultiReader(strings.NewReader(own), io.MultiReader(parts...), text("--border--\r\n"))
}

func partStart(name string) string {
	return "--border\r\nContent-Disposition: form-data; name=" + name + "\r\n\r\n"
}

func part(name string, content io.Reader) io.Reader {
	return io.MultiReader(strings.NewReader(partStart(name)), content, text("\r\n"))
}

func photo(width, height int) io.Reader { return part("image", strings.NewReader(gray(width, height))) }

// gray is a PNG file.
func gray(width, height int) string {
	var file strings.Builder
	must(0, (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode(&file, &image.Gray{Pix: make([]byte, width), Rect: image.Rect(0, 0, width, height)}))
	return file.String()
}

// progressive is a square JPEG file whose scans each say that nothing changes in any block.
func progressive(side, scans int) []byte {
	var plain bytes.Buffer
	must(0, jpeg.Encode(&plain, image.NewGray(image.Rect(0, 0, side, side)), nil))
	file, _, _ := bytes.Cut(plain.Bytes(), []byte("\xff\xc4"))
	file = bytes.Replace(file, []byte("\xff\xc0"), []byte("\xff\xc2"), 1)
	file = append(file, "\xff\xc4\x00\x14\x10\x01"+strings.Repeat("\x00", 15)+"\xe0"...) // one code, for a run of 16,384 empty blocks
	scan := "\xff\xda\x00\x08\x01\x01\x00\x01\x3f\x00" + strings.Repeat("\x00", side*side/64/16384*2+2)
	return append(file, strings.Repeat(scan, scans)+"\xff\xd9"...)
}
