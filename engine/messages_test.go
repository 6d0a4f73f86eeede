package engine

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"

	"exoc/engine/op"
)

// tape is a group in which a rank hears what it has said.
type tape struct {
	op.Group
	bytes.Buffer
}

func (*tape) Await(int) error { return nil }

func (t *tape) Send(_ int, data []byte) error {
	_, err := t.Write(data)
	return err
}

func (t *tape) Receive(_ int, data []byte) error {
	_, err := io.ReadFull(t, data)
	return err
}

// A step that is taken must be sent on as it came, and be safe to run if it passes its check. A reply must be what was asked for.
func FuzzParcels(f *testing.F) {
	draws := []op.Draw{{Report: 2, Given: -1}, {Export: true}}
	var step, answer tape
	must(0, new(parcel).sendStep(&step, 1, &op.Step{Tokens: []int32{1, 2}, Spans: []op.Span{{Rows: 2}}, Pages: []int32{0}, Draws: draws[:1]}))
	must(0, new(reply).send(&answer, []op.Choice{{Top: make([]op.Candidate, 2)}, {State: []float32{1}}}, 2))
	for _, sent := range [][]byte{step.Bytes(), answer.Bytes()} {
		f.Add(sent[sizeBytes:binary.LittleEndian.Uint32(sent)])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		heard := func() *tape {
			group := new(tape)
			must(0, new(parcel).send(group, 0, data))
			return group
		}
		var step op.Step
		if again := new(parcel); new(parcel).receiveStep(heard(), &step, testLimits) == nil {
			if must(0, again.sendStep(new(tape), 1, &step)); !bytes.HasPrefix(data, again.bytes[sizeBytes:]) {
				t.Errorf("%x is read as %+v", data, step)
			} else if step.Check(testLimits) == nil && len(step.AppendRows(nil)) != len(step.Tokens) {
				t.Errorf("the spans of %+v do not cover its tokens", step)
			}
		}
		choices, err := new(reply).receive(heard(), 1, draws)
		if err == nil && (len(choices) != 2 || len(choices[0].Top) > 2 || len(choices[0].State)+len(choices[1].Top) > 0 || len(choices[1].State) == 0) {
			t.Errorf("%x is read as %+v", data, choices)
		}
	})
}
