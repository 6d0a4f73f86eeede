package place

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/pelletier/go-toml/v2"

	"exoc/engine/native"
)

// MaxMachines is how many a file may describe.
const MaxMachines = 256

// Figures are `any`, so that a bare number gets a message about its unit.
type (
	machineEntry struct {
		Name, Device, Chip         string
		Count, Threads             *int
		Memory, Bandwidth, Compute any
	}
	linkEntry struct {
		Between            []string
		Latency, Bandwidth any
		RDMA               *bool
	}
)

var tableHeader = regexp.MustCompile(`(?m)^[ \t]*\[\[.*\]\]`)

// ParseMachines reads a description in TOML. A link without `between` joins all pairs, and later ones change what earlier ones said.
func ParseMachines(text string) ([]Machine, error) {
	var file struct {
		Machine []machineEntry
		Link    []linkEntry
	}
	text = tableHeader.ReplaceAllStringFunc(text, strings.ToLower) // or a table in another case would replace those before it
	if err := toml.NewDecoder(strings.NewReader(text)).DisallowUnknownFields().Decode(&file); err != nil {
		return nil, explainTOML(err)
	} else if len(file.Machine) == 0 {
		return nil, errors.New("it has no [[machine]]; give each a name, memory and bandwidth")
	}
	var machines []Machine
	groups := map[string][]int{} // by the names that links may use
	for i, entry := range file.Machine {
		some, err := entry.machines(MaxMachines - len(machines))
		if err != nil {
			return nil, fmt.Errorf("machine %d: %w", i+1, err)
		}
		for _, m := range some {
			if slices.ContainsFunc(machines, func(other Machine) bool { return nameKey(other.ID) == nameKey(m.ID) }) {
				return nil, fmt.Errorf("two machines are named %q; rename one, or give a count", m.ID)
			}
			for _, name := range slices.Compact([]string{"*", nameKey(entry.Name), nameKey(m.ID)}) {
				groups[name] = append(groups[name], len(machines))
			}
			machines = append(machines, m)
		}
	}
	links := make([]Link, len(machines)*len(machines))
	for i, entry := range file.Link {
		if err := entry.apply(links, groups); err != nil {
			return nil, fmt.Errorf("link %d: %w", i+1, err)
		}
	}
	for i, l := range links {
		if from, to := &machines[i/len(machines)], machines[i%len(machines)]; l.Bandwidth > 0 {
			l.To = to.ID
			from.Links = append(from.Links, l)
		}
	}
	return machines, nil
}

func nameKey(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

func explainTOML(err error) error {
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return fmt.Errorf("line %d: the key %q is not known; a [[machine]] has name, count, device, chip, threads, memory, bandwidth and compute, "+
			"and a [[link]] has between, latency, bandwidth and rdma", line, strings.Join(unknown.Errors[0].Key(), "."))
	} else if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := bad.Position()
		return fmt.Errorf("line %d: %w", line, err)
	}
	return err
}

func (e machineEntry) machines(most int) (all []Machine, err error) {
	const usualThreads = 8
	m := Machine{Name: strings.TrimSpace(e.Name), Device: cmp.Or(nameKey(e.Device), "cpu"), Chip: e.Chip, Threads: *cmp.Or(e.Threads, new(usualThreads))}
	count := *cmp.Or(e.Count, new(1))
	switch {
	case m.Name == "" || m.Name == "*":
		return nil, errors.New("it needs a name")
	case !slices.Contains([]string{"cpu", "metal", "cuda"}, m.Device):
		return nil, fmt.Errorf("the device %q is not supported; use cpu, metal or cuda", e.Device)
	case count < 1 || count > most:
		return nil, fmt.Errorf("its count is %d; a file may describe from 1 to %d machines in all", count, MaxMachines)
	case m.Threads < 1 || m.Threads > native.MaxThreads:
		return nil, fmt.Errorf("it has %d threads; choose from 1 to %d", m.Threads, native.MaxThreads)
	}
	memory, memoryErr := figure("memory", e.Memory, "24 GiB", bytesIn)
	m.Bandwidth, err = figure("bandwidth", e.Bandwidth, "100 GB/s", func(unit string) float64 { return rateIn(unit, true) })
	if err = cmp.Or(memoryErr, err); err == nil && e.Compute != nil {
		m.Compute, err = figure("compute", e.Compute, "20 TFLOPS", func(unit string) float64 {
			return map[string]float64{"gflops": 1e9, "tflops": 1e12, "gops": 1e9, "tops": 1e12}[strings.ToLower(unit)] / 2
		})
	}
	m.Memory, m.Free = int64(memory), int64(memory)
	for i := range count {
		own := m
		if count > 1 {
			own.Name = fmt.Sprintf("%s-%0*d", m.Name, len(strconv.Itoa(count)), i+1)
		}
		own.ID = own.Name
		all = append(all, own)
	}
	return all, err
}

// apply changes the square of all pairs' links.
func (e linkEntry) apply(links []Link, groups map[string][]int) (err error) {
	var latency, bandwidth float64
	if e.Latency != nil {
		latency, err = figure("latency", e.Latency, "50us", func(unit string) float64 {
			d, _ := time.ParseDuration("1" + strings.ToLower(unit)) // what is no unit gives 0
			return d.Seconds()
		})
	}
	severed := nameKey(fmt.Sprint(e.Bandwidth)) == "none"
	if e.Bandwidth != nil && !severed && err == nil {
		bandwidth, err = figure("bandwidth", e.Bandwidth, `10 Gb/s" for bits, "5 GB/s" for bytes, or "none`, func(unit string) float64 { return rateIn(unit, false) })
	}
	names := e.Between
	if names == nil {
		names = []string{"*", "*"}
	} else if len(names) < 2 {
		return errors.New(`between needs two names or more; "*" stands for any machine`)
	}
	var ends [][]int
	for _, name := range names {
		if ends = append(ends, groups[nameKey(name)]); groups[nameKey(name)] == nil {
			return fmt.Errorf("there is no machine %q", name)
		}
	}
	count := len(groups["*"])
	lists := make([][]int, count) // in which each machine is
	for i, end := range ends {
		for _, machine := range end {
			lists[machine] = append(lists[machine], i)
		}
	}
	for i := 0; i < len(links) && err == nil; i++ {
		l, a, b := &links[i], lists[i/count], lists[i%count]
		if i/count == i%count || a == nil || b == nil || len(a) == 1 && slices.Equal(a, b) {
			continue
		}
		l.Latency, l.Bandwidth = cmp.Or(duration(latency+0.5e-9), l.Latency), cmp.Or(bandwidth, l.Bandwidth)
		if l.Interface = "network"; !slices.Contains(names, "*") { // it is a cable of its own
			l.Interface = fmt.Sprint("cable ", i%count+1)
		}
		if e.RDMA != nil {
			l.RDMA = map[bool]string{true: "rdma"}[*e.RDMA]
		}
		if severed {
			l.Bandwidth = 0
		} else if l.Latency == 0 || l.Bandwidth == 0 {
			err = errors.New("it needs a latency and a bandwidth, since no link before it gives them")
		}
	}
	return err
}

var figureForm = regexp.MustCompile(`^\s*(\d+(?:\.\d+)?|\.\d+)[\s\p{Zs}]*(\S+)\s*$`)

// figure reads a positive number and its unit, whose worth is 0 if it is not known.
func figure(key string, value any, example string, worth func(unit string) float64) (float64, error) {
	if value == nil {
		return 0, fmt.Errorf(`it needs a %s, such as "%s"`, key, example)
	}
	if parts := figureForm.FindStringSubmatch(fmt.Sprint(value)); parts != nil {
		number, _ := strconv.ParseFloat(parts[1], 64) // the pattern admits only numbers
		if x := number * worth(parts[2]); x >= 1e-9 && x < 1<<53 {
			return x, nil
		}
	}
	return 0, fmt.Errorf(`cannot read the %s %q; write it like "%s"`, key, fmt.Sprint(value), example)
}

func bytesIn(unit string) float64 {
	if strings.ContainsAny(unit, "0123456789.,") {
		return 0
	}
	bytes, _ := humanize.ParseBytes("1" + unit) // what is no unit gives 0
	return float64(bytes)
}

var (
	bitRate  = regexp.MustCompile(`^([kKMGT])b/s$|^(?i:([kmgt])(?:bit/s|bits/s|bit|be))$|^([kKMGT]|[mgt])bps$`)
	byteRate = regexp.MustCompile(`^([kKMGT]i?B)/s$`)
)

// rateIn goes by the letter case, which tells bits from bytes. Where that was lost, only a memory's rate is sure to be in bytes.
func rateIn(unit string, memory bool) float64 {
	if parts := bitRate.FindStringSubmatch(unit); parts != nil {
		return bytesIn(cmp.Or(parts[1:]...)) / 8
	} else if bytes, ok := strings.CutSuffix(strings.ToLower(unit), "/s"); ok && (memory || byteRate.MatchString(unit)) {
		return bytesIn(bytes)
	}
	return 0
}
