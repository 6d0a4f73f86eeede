package picture

import (
	"image"
	"math"
	"testing"

	"golang.org/x/image/draw"
)

func TestStripsLeaveNoSeams(t *testing.T) {
	whole := image.NewRGBA(image.Rect(0, 0, 150, 120))
	for i := range whole.Pix {
		if whole.Pix[i] = 255; i%4 < 3 {
			whole.Pix[i] = uint8(128 + 60*math.Sin(float64(i/4)/3+float64(i%4)))
		}
	}
	from := whole.SubImage(image.Rect(7, 5, 140, 106)).(*image.RGBA)
	for _, size := range []image.Point{{1, 1}, {33, 70}, {133, 64}, {200, 190}} {
		want := image.NewRGBA(image.Rectangle{Max: size})
		Lanczos.Scale(want, want.Rect, from, from.Rect, draw.Src, nil)
		for i, got := range Resize(from, size, Lanczos).Pix {
			if math.Abs(float64(got)-float64(want.Pix[i])) > 1 {
				t.Fatalf("at %v, byte %d is %d, and in one piece %d", size, i, got, want.Pix[i])
			}
		}
	}
}
