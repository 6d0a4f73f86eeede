// Package picture reads, resizes and writes pictures.
package picture

import (
	"image"
	"math"
	"runtime"

	"golang.org/x/image/draw"
	"golang.org/x/sync/errgroup"
)

// The filters that image models were trained with, as Pillow has them.
var (
	Bicubic = draw.CatmullRom
	Lanczos = &draw.Kernel{Support: 3, At: func(t float64) float64 {
		if t == 0 {
			return 1
		} else if t == math.Trunc(t) { // exactly, so that a side which keeps its length takes no work
			return 0
		}
		return 3 * math.Sin(math.Pi*t) * math.Sin(math.Pi*t/3) / (math.Pi * math.Pi * t * t)
	}}
)

// Resize returns an opaque picture at some size, which is itself if it has that size.
func Resize(from *image.RGBA, size image.Point, filter *draw.Kernel) *image.RGBA {
	if from.Rect == (image.Rectangle{Max: size}) {
		return from
	}
	// The library takes 32 bytes for each pixel between its passes, so it gets strips, first of rows and then of columns.
	between, to := image.NewRGBA(image.Rect(0, 0, size.X, from.Rect.Dy())), image.NewRGBA(image.Rectangle{Max: size})
	scaleStrips(between, from, image.Pt(size.X, strip), image.Pt(from.Rect.Dx(), strip), image.Pt(0, strip), filter)
	scaleStrips(to, between, image.Pt(strip, size.Y), image.Pt(strip, from.Rect.Dy()), image.Pt(strip, 0), filter)
	return to
}

const strip = 32

// scaleStrips scales strips of one size to another. They lie a step apart in both pictures.
func scaleStrips(to, from *image.RGBA, toSize, fromSize, step image.Point, filter *draw.Kernel) {
	scaler := filter.NewScaler(toSize.X, toSize.Y, fromSize.X, fromSize.Y)
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for at := (image.Point{}); at.In(to.Rect); at = at.Add(step) {
		part := func(p *image.RGBA, size image.Point) image.Rectangle {
			return image.Rectangle{Max: size}.Add(p.Rect.Min.Add(at)).Intersect(p.Rect)
		}
		workers.Go(func() error {
			scaler.Scale(to, part(to, toSize), from, part(from, fromSize), draw.Src, nil)
			return nil
		})
	}
	_ = workers.Wait() // none fails
}
