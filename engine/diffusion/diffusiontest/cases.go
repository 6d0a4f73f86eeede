// Package diffusiontest has tiny image models for tests, and the pictures that diffusers makes with them.
// testdata/scripts/tiny_pipelines.py writes both.
package diffusiontest

import (
	"encoding/binary"
	"encoding/json"
	"image"
	"image/draw"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"exoc/engine/diffusion"
)

// Bound is the PSNR, in dB, that a right picture is over. Another prompt, input or guidance gives at most 30.
const Bound = 40

// Case is a request, and its picture.
type Case struct {
	// Path is the model's folder.
	Name, Path string
	Request    diffusion.Request
	// Stages, if not 0, is how many a pipeline must have, since some steps go by bands.
	Stages int
	// Shown, if not 0, says that Want is the partial picture after so many steps.
	Shown int
	Want  *image.RGBA
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Folder returns that of a model, such as "FLUX.1-schnell".
func Folder(t testing.TB, model string) string {
	t.Helper()
	dir, err := os.Getwd()
	for must(t, err); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return filepath.Join(dir, "testdata", "images", "pipelines", model)
}

// cases returns the one of a name, or for "" all.
func cases(t testing.TB, name string) (all []Case) {
	t.Helper()
	var rows []struct {
		Name, Model, Prompt, Negative string
		Inputs                        []string
		Steps, Stages, Shown          int
		Guidance                      float32
		SyncSteps                     int `json:"sync_steps"`
	}
	text, err := os.ReadFile(Folder(t, "cases.json"))
	must(t, err)
	must(t, json.Unmarshal(text, &rows))
	noise, err := os.ReadFile(Folder(t, "cases/noise.f32"))
	must(t, err)
	for _, row := range rows {
		if name != "" && name != row.Name {
			continue
		}
		c := Case{Name: row.Name, Path: Folder(t, row.Model), Stages: row.Stages, Shown: row.Shown, Want: picture(t, row.Name)}
		d, err := diffusion.Describe(nil, c.Path)
		must(t, err)
		size := c.Want.Rect.Size()
		c.Request = diffusion.Request{
			Prompt: row.Prompt, Negative: row.Negative, Size: size, Steps: row.Steps, Guidance: row.Guidance, SyncSteps: row.SyncSteps,
			Noise: make([]float32, 64*size.X*size.Y/d.Unit/d.Unit),
		}
		_, err = binary.Decode(noise, binary.LittleEndian, c.Request.Noise)
		must(t, err)
		for _, name := range row.Inputs {
			c.Request.Inputs = append(c.Request.Inputs, picture(t, name))
		}
		all = append(all, c)
	}
	return all
}

// Exact returns those that give their picture on any plan.
func Exact(t testing.TB) []Case {
	t.Helper()
	return slices.DeleteFunc(cases(t, ""), func(c Case) bool { return c.Stages+c.Shown > 0 })
}

// Named returns one, such as "schnell", "kontext", "qwen" or "edit-2509".
func Named(t testing.TB, name string) Case {
	t.Helper()
	return cases(t, name)[0]
}

func picture(t testing.TB, name string) *image.RGBA {
	t.Helper()
	file, err := os.Open(Folder(t, "cases/"+name+".png"))
	must(t, err)
	defer file.Close()
	decoded, err := png.Decode(file)
	must(t, err)
	p := image.NewRGBA(decoded.Bounds())
	draw.Draw(p, p.Rect, decoded, image.Point{}, draw.Src)
	return p
}

// PSNR returns how near two pictures are, in dB. That is 0 if their sizes differ.
func PSNR(a, b *image.RGBA) float64 {
	if a == nil || b == nil || a.Rect != b.Rect || len(a.Pix) != len(b.Pix) {
		return 0
	}
	sum := 0.0
	for i, level := range a.Pix {
		sum += math.Pow(float64(level)-float64(b.Pix[i]), 2)
	}
	return 10 * math.Log10(255*255*float64(3*len(a.Pix)/4)/sum)
}

// Check fails a test unless a picture is the case's.
func (c Case) Check(t testing.TB, got *image.RGBA) {
	t.Helper()
	if psnr := PSNR(got, c.Want); psnr > Bound {
		t.Logf("%s: %.1f dB", c.Name, psnr)
	} else {
		t.Errorf("%s: the picture is at %.1f dB of diffusers', want over %d", c.Name, psnr, Bound)
	}
}
