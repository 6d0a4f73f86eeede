package cli

import (
	"bufio"
	"fmt"
	"image"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"exoc/engine/diffusion/diffusiontest"
	"exoc/engine/native"
)

const pipelines = "../testdata/images/pipelines/"

func TestImageRepeatsByItsSeedOnAnyRanks(t *testing.T) {
	dir := t.TempDir()
	line := "image " + pipelines + "Qwen-Image-Edit a_fox --size 64x32 --steps 2 --json --input " + pipelines + "cases/wide.png -o " + dir
	read := func(name string) *image.RGBA {
		p, err := readPicture(filepath.Join(dir, name))
		check(t, err)
		return p
	}
	first := decode[painted](t, exoc("", line+"/a.PNG"))
	line = strings.Replace(line, "--json", "--json --seed "+fmt.Sprint(first.Seed), 1)
	decode[painted](t, launch(t, "", slices.Repeat([]string{line + "/b.webp --trace " + dir + "/trace"}, 2)...)[0])
	if psnr := diffusiontest.PSNR(read("a.PNG"), read("b.webp")); psnr < diffusiontest.Bound || read("a.PNG").Rect.Size() != image.Pt(64, 32) {
		t.Errorf("two launched ranks are at %.1f dB of one", psnr)
	}
	if counts := traced(t, dir+"/trace"); min(counts["op0"], counts["op1"]) == 0 {
		t.Errorf("the trace has %v", counts)
	}
}

func TestImageRefusals(t *testing.T) {
	dir := t.TempDir()
	flux := "image " + pipelines + "FLUX.1-schnell a_fox "
	line := flux + "-o " + dir + "/a.png "
	for line, want := range map[string]string{
		flux: "add -o FILE", flux + "-o " + dir + "/a.gif": "use png", flux + "-o " + dir + "/no/a.png": "no such file", flux + "-o " + dir: "not a plain file",
		line + "--size 64": "such as 1024x768", line + "--size 63x64": "multiples of 8", line + "--guidance 2": "takes no guidance",
		line + "--steps 2 --quality low": "only chooses the steps", line + "--input ./nope.png": "no such file",
		line + "--context 9": "only for a model of text", line + "--kv q8": "only for a model of text", line + "--shards 2 --pipelines 2": "such as Qwen-Image",
		"image TINY a_fox -o " + dir + "/a.png": "use exoc run", "run " + pipelines + "Qwen-Image hi": "use exoc image",
		"bench image --shape sdxl": "there is no shape", "bench image --decoder --layers 2": "are for the blocks",
	} {
		exoc("", line).refused(t, want)
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestInterruptedImageKeepsTheOldFile(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(dir+"/a.png", []byte("old"), 0o600))
	cmd := exocProcess(t, "image "+pipelines+"FLUX.1-dev a_fox --shards 2 --size 512x512 --steps 100 -o "+dir+"/a.png")
	cmd.Stderr = nil
	logs, err := cmd.StderrPipe()
	check(t, err, cmd.Start())
	for lines := bufio.NewScanner(logs); lines.Scan(); { // to its end, which the other rank also holds
		if strings.Contains(lines.Text(), "denoising done=0 ") {
			check(t, cmd.Process.Signal(os.Interrupt))
		}
	}
	status := ending(cmd).status
	left, _ := os.ReadDir(dir)
	if text, _ := os.ReadFile(dir + "/a.png"); status != exitInterrupted || string(text) != "old" || len(left) != 1 {
		t.Errorf("the status is %d, and %v is left, with %.9q", status, left, text)
	}
}

func TestPlanOfAnImageModel(t *testing.T) {
	if s := decode[native.PainterSurvey](t, exoc("", "plan "+pipelines+"Qwen-Image --shards 2 --json")); !s.Fits || s.Pipelines != 2 || len(s.Components) != 5 {
		t.Errorf("got %+v", s)
	}
}
