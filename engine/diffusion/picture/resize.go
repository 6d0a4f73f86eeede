// Package picture reads, resizes and writes pictures.
package picture

import (
	"image"
	"math"

	"golang.org/x/image/draw"
)

// The filters that image models were trained with, as Pillow has them.
var (
	Bicubic = draw.CatmullRom
	Lanczos = &draw.Kernel{Support: 3, At: func(t float64) float64 {
		if t == 0 {
			return 1
		}
		return 3 * math.Sin(math.Pi*t) * math.Sin(math.Pi*t/3) / (math.Pi * math.Pi * t * t)
	}}
)

// Resize returns an opaque picture at some size, which is itself if it has that size.
func Resize(from *image.RGBA, size image.Point, filter *draw.Kernel) *image.RGBA {
	if from.Rect == (image.Rectangle{Max: size}) {
		return from
	}
	to := image.NewRGBA(image.Rectangle{Max: size})
	filter.Scale(to, to.Rect, from, from.Rect, draw.Src, nil)
	return to
}
