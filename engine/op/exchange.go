package op

import (
	"encoding/binary"
	"slices"
	"unsafe"
)

// Group joins the ranks of a plan. One goroutine uses it at a time, and all ranks that take
// part in a call make it with the same sizes. After an error the group is of no more use.
type Group interface {
	Rank() int
	// Sum replaces data, rows of the given width, by its sum over ranks. Every rank gets the same bits, and the order of
	// the additions depends on the column alone. With a payload of BF16 each term and each partial sum is rounded to that.
	Sum(ranks Range, data []float32, width int, payload Float) error
	// Gather fills all with the equal-sized parts of ranks, in order.
	Gather(ranks Range, part, all []byte) error
	// Trade sends out[i] to rank i of ranks, and fills in[i] from it.
	Trade(ranks Range, out, in [][]byte) error
	// Send does not wait for the receiver, unless that is far behind.
	Send(to int, data []byte) error
	Receive(from int, data []byte) error
	// Await returns once a rank has sent something. It alone has no deadline: a rank may idle for days.
	Await(from int) error
}

// Idler is a Group that can be told how to spend its waits, from its next call on.
type Idler interface{ Idle(Pastime) }

// Pastime is how to wait. The zero value spins for a while.
type Pastime struct {
	// Sleep leaves the core at once to threads that compute.
	Sleep bool
	// Chore is a C function, bool(void *), that does a moment's work on State and says whether any is left.
	Chore, State unsafe.Pointer
}

// Sum replaces a value by its sum over Ranks.
type Sum struct {
	Value   Value
	Ranks   Range
	Payload Float // F32 or BF16
}

// Send hands a value to a rank of the next stage.
type Send struct {
	Value   Value
	To      int
	Payload Float
}

// Receive takes a value from a rank of the stage before.
type Receive struct {
	Value   Value
	From    int
	Payload Float
}

// Piece is some columns of a value.
type Piece struct {
	Value   Value
	Columns Range
}

// Trade gives each of Ranks, this one too, its Sends side by side, and fills its Receives with what it gives.
type Trade struct {
	Ranks           Range
	Sends, Receives [][]Piece
}

// Values implements Op.
func (o Sum) Values() []Value { return []Value{o.Value} }

// Values implements Op.
func (o Send) Values() []Value { return []Value{o.Value} }

// Values implements Op.
func (o Receive) Values() []Value { return []Value{o.Value} }

// Values implements Op.
func (o Trade) Values() []Value { return append(valuesOf(o.Sends), valuesOf(o.Receives)...) }

func valuesOf(lists [][]Piece) (values []Value) {
	for _, p := range slices.Concat(lists...) {
		if !slices.Contains(values, p.Value) {
			values = append(values, p.Value)
		}
	}
	return values
}

func carries(payload Float) bool { return payload == F32 || payload == BF16 }

func (o Sum) check(*Program) error {
	return require(o.Ranks.Start >= 0, o.Ranks.Len() > 0, carries(o.Payload))
}
func (o Send) check(*Program) error    { return require(o.To >= 0, carries(o.Payload)) }
func (o Receive) check(*Program) error { return require(o.From >= 0, carries(o.Payload)) }

func (o Trade) check(*Program) error {
	stray := slices.ContainsFunc(slices.Concat(slices.Concat(o.Sends, o.Receives)...), func(p Piece) bool { return !p.Columns.Within(p.Value.Width) })
	return require(o.Ranks.Start >= 0, len(o.Sends) == o.Ranks.Len(), len(o.Receives) == o.Ranks.Len(), !stray,
		len(valuesOf(o.Sends)) > 0, len(valuesOf(o.Receives)) > 0, apart(o))
}

// Carried returns the values that leave a device at an exchange point, and those that enter it. Other ops have none.
func Carried(o Op) (leaving, entering []Value) {
	switch o := o.(type) {
	case Sum:
		return o.Values(), o.Values()
	case Send:
		return o.Values(), nil
	case Receive:
		return nil, o.Values()
	case Trade:
		return valuesOf(o.Sends), valuesOf(o.Receives)
	default:
		return nil, nil
	}
}

// Exchanges reports whether the program needs a Group.
func (p *Program) Exchanges() bool { return slices.ContainsFunc(p.Ops, Exchanges) }

// Exchanges reports whether an op needs a Group.
func Exchanges(o Op) bool {
	sample, _ := o.(Sample)
	leaving, entering := Carried(o)
	return sample.Ranks.Len() > 1 || leaving != nil || entering != nil
}

// Exchanger makes a device's exchanges, on numbers in the host's memory.
type Exchanger struct {
	Group Group
	// Numbers returns the memory of a value, from its first row on.
	Numbers func(Value) []float32

	out, in [][]byte
	parcels []byte
}

// Run makes an exchange for a whole step, in the two halves that other ranks may overlap. It ignores other ops.
func (e *Exchanger) Run(o Op, step *Step, l Limits) error {
	cut := step.Cut(l)
	if cut > 0 {
		if err := e.Rows(o, Range{End: cut}, 0); err != nil {
			return err
		}
	}
	return e.Rows(o, Range{cut, len(step.Tokens)}, len(step.Draws))
}

// Rows makes an exchange for some rows, or for the first draws if its values are drawn.
func (e *Exchanger) Rows(o Op, rows Range, draws int) error {
	rowsOf := func(v Value) Range {
		if v.Drawn {
			return Range{End: draws}
		}
		return rows
	}
	numbers := func(v Value) []float32 { return e.Numbers(v)[rowsOf(v).Start*v.Width : rowsOf(v).End*v.Width] }
	switch o := o.(type) {
	case Sum:
		return e.Group.Sum(o.Ranks, numbers(o.Value), o.Value.Width, o.Payload)
	case Send:
		return e.send(o, numbers(o.Value))
	case Receive:
		return e.receive(o, numbers(o.Value))
	case Trade:
		first := slices.IndexFunc(o.Sends, func(pieces []Piece) bool { return len(pieces) > 0 })
		return e.trade(o, rowsOf(o.Sends[first][0].Value))
	default:
		return nil
	}
}

func (e *Exchanger) send(o Send, numbers []float32) error {
	if o.Payload == F32 {
		return e.Group.Send(o.To, Bytes(numbers))
	}
	e.parcels = e.parcels[:0]
	for _, x := range numbers {
		e.parcels = binary.LittleEndian.AppendUint16(e.parcels, ToBF16(x))
	}
	return e.Group.Send(o.To, e.parcels)
}

func (e *Exchanger) receive(o Receive, numbers []float32) error {
	if o.Payload == F32 {
		return e.Group.Receive(o.From, Bytes(numbers))
	}
	e.parcels = Sized(e.parcels, len(numbers)*BF16.Size())
	err := e.Group.Receive(o.From, e.parcels)
	for i := range numbers {
		numbers[i] = BF16.At(e.parcels, i)
	}
	return err
}

func (e *Exchanger) trade(o Trade, rows Range) error {
	e.out, e.in, e.parcels = e.out[:0], e.in[:0], e.parcels[:0]
	parcel := func(pieces []Piece) []byte {
		size := 0
		for _, p := range pieces {
			size += rows.Len() * p.Columns.Len() * F32.Size()
		}
		e.parcels = slices.Grow(e.parcels, size)[:len(e.parcels)+size] // earlier ones may stay in the old memory
		return e.parcels[len(e.parcels)-size:]
	}
	for i, pieces := range o.Sends {
		if i > 0 && slices.Equal(pieces, o.Sends[i-1]) {
			e.out = append(e.out, e.out[i-1])
		} else {
			e.out = append(e.out, parcel(pieces))
			e.walk(pieces, rows, e.out[i], func(parcel, numbers []byte) int { return copy(parcel, numbers) })
		}
		e.in = append(e.in, parcel(o.Receives[i]))
	}
	err := e.Group.Trade(o.Ranks, e.out, e.in)
	for i := 0; i < len(e.in) && err == nil; i++ {
		e.walk(o.Receives[i], rows, e.in[i], func(parcel, numbers []byte) int { return copy(numbers, parcel) })
	}
	return err
}

// walk pairs each row of each piece with its place in a parcel.
func (e *Exchanger) walk(pieces []Piece, rows Range, parcel []byte, move func(parcel, numbers []byte) int) {
	for row := rows.Start; row < rows.End; row++ {
		for _, p := range pieces {
			parcel = parcel[move(parcel, Bytes(e.Numbers(p.Value)[row*p.Value.Width:][p.Columns.Start:p.Columns.End])):]
		}
	}
}
