package cluster

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"exoc/cluster/place"
	"exoc/cluster/store"
	"exoc/engine"
)

// State is how far a rank has got. An instance's is that of its least advanced rank, until all are ready.
type State string

// The states, in their order.
const (
	Placing      State = "placing"
	Downloading  State = "downloading"
	Connecting   State = "connecting"
	Loading      State = "loading"
	WarmingUp    State = "warming up"
	Ready        State = "ready"
	Running      State = "running"
	ShuttingDown State = "shutting down"
	Failed       State = "failed"
)

var states = []State{Placing, Downloading, Connecting, Loading, WarmingUp, Ready, Running, ShuttingDown, Failed}

func (s State) before(other State) bool { return slices.Index(states, s) < slices.Index(states, other) }

// Serves reports whether it takes requests.
func (s State) Serves() bool { return s == Ready || s == Running }

// Wish is an instance as it was asked for. It is part of a stored format.
type Wish struct {
	ID    string    `json:"id"`
	Model store.Ref `json:"model"`
	// Drafter is the model that Settings.Draft names, if it names one.
	Drafter  store.Ref      `json:"drafter,omitzero"`
	Settings place.Settings `json:"settings"`
	Terms    place.Terms    `json:"terms"`
	// A Pinned instance is one that a user placed. It is repaired, comes back after restarts, and gives way to no other.
	Pinned bool `json:"pinned"`
	// Made is when that was, on the ledger's clock, which tells it from an earlier one that had its ID.
	Made int64 `json:"made,omitzero"`
	// A Brief one is a command's, and ends once it has been idle for a while.
	Brief bool `json:"brief,omitzero"`
}

// Placement is one attempt to run an instance.
type Placement struct {
	Wish
	// Of two placements of an instance, the one with the higher Epoch stands, and then that with the higher Token, which is random.
	Epoch int64      `json:"epoch"`
	Token string     `json:"token"`
	Plan  place.Plan `json:"plan"`
	// Among is how many nodes there were to choose from.
	Among int `json:"among"`
	// Roomy is as in native.Options, for a rank that sizes itself.
	Roomy bool `json:"roomy,omitzero"`
}

func (p Placement) compare(other Placement) int {
	return cmp.Or(cmp.Compare(p.Epoch, other.Epoch), cmp.Compare(p.Token, other.Token))
}

func (p Placement) rankOf(node string) int {
	return slices.IndexFunc(p.Plan.Ranks, func(r place.Rank) bool { return r.Node == node })
}

func (p Placement) leader() string { return p.Plan.Ranks[0].Node }

// Rank is a node's part of a placement.
type Rank struct {
	Node  string `json:"node"`
	State State  `json:"state"`
	// Progress is that of downloading or loading, from 0 to 1.
	Progress float64 `json:"progress"`
	Process  int     `json:"process,omitzero"`
	// Bytes is the memory that is set aside for it, of which it has so far taken Resident.
	Bytes    int64 `json:"bytes"`
	Resident int64 `json:"resident_bytes"`
	// Port is where it meets the others.
	Port int `json:"port,omitzero"`
}

// Activity is what only an instance's first rank knows.
type Activity struct {
	Capacity engine.Capacity `json:"capacity"`
	// Tasks are under way, and the last one ended at Used.
	Tasks int       `json:"tasks"`
	Used  time.Time `json:"used"`
	// Decode is the tokens a second of all its replies together, when it last made any.
	Decode float64 `json:"decode_tok_s"`
}

// Lease is a rank as its node reports it.
type Lease struct {
	Placement Placement `json:"placement"`
	Rank      Rank      `json:"rank"`
	Activity  Activity  `json:"activity,omitzero"`
}

// Failure is why a placement ended, or why an instance could not be placed.
type Failure struct {
	Instance string    `json:"instance"`
	Model    string    `json:"model"`
	Epoch    int64     `json:"epoch"`
	Token    string    `json:"token"`
	At       time.Time `json:"at"`
	Fault    *Fault    `json:"fault"`
	// Unfetched says that the node which reports it could not get its rank's files.
	Unfetched bool `json:"unfetched,omitzero"`
}

// Report is all on which a node is the authority.
type Report struct {
	// Serial grows with each, also across restarts.
	Serial   int64           `json:"serial"`
	Version  string          `json:"version"`
	Machine  place.Machine   `json:"machine"`
	Leases   []Lease         `json:"leases"`
	Failures []Failure       `json:"failures"`
	Holdings []store.Holding `json:"holdings"`
	Problems []string        `json:"problems"`
	Ledger   entries         `json:"ledger,omitzero"`
}

// Member is a node as another sees it. One that is not Live has only its Machine's ID and Name.
type Member struct {
	Report
	Live      bool      `json:"live"`
	Addresses []string  `json:"addresses"`
	Heard     time.Time `json:"heard"`
}

// Instance is a model that runs, or that a user wants to.
type Instance struct {
	// Placement has only its Wish while no node holds a rank.
	Placement
	State State  `json:"state"`
	Ranks []Rank `json:"ranks"`
	Activity
	// Problem is why it last failed, even if it has been mended since.
	Problem string `json:"problem,omitzero"`

	// whole says that every rank is there, and none is ending.
	whole bool
}

// View is the cluster as one node sees it. Nobody may change what it holds.
type View struct {
	Self string `json:"self"`
	// Nodes are by ID, and Instances by model and ID.
	Nodes     []Member   `json:"nodes"`
	Instances []Instance `json:"instances"`

	// placements has all of which a rank is left, the one that stands first.
	placements []Instance
}

// newView takes the wishes of the pinned instances.
func newView(self string, nodes []Member, pinned []Wish) View {
	slices.SortFunc(nodes, func(a, b Member) int { return cmp.Compare(a.Machine.ID, b.Machine.ID) })
	v := View{Self: self, Nodes: nodes}
	for _, m := range nodes {
		for _, l := range m.Leases {
			if _, known := v.placement(l.Placement.Token); !known {
				v.placements = append(v.placements, v.gather(l.Placement))
			}
		}
	}
	slices.SortFunc(v.placements, func(a, b Instance) int { return cmp.Or(compareFlags(b.whole, a.whole), b.compare(a.Placement)) })
	add := func(i Instance) {
		if _, known := v.Instance(i.ID); known {
			return
		}
		if f, failed := v.lastFailure(i.ID); failed && f.Fault.Kind != kindEnded && f.Fault.Kind != kindRemoved {
			if i.Problem = f.Fault.Message; i.Token == "" && f.Token == "" {
				i.State = Failed
			}
		}
		v.Instances = append(v.Instances, i)
	}
	for _, p := range v.placements {
		add(p)
	}
	for _, w := range pinned {
		add(Instance{Wish: w, State: Placing})
	}
	slices.SortFunc(v.Instances, func(a, b Instance) int {
		return cmp.Or(cmp.Compare(a.Model.Name, b.Model.Name), cmp.Compare(a.ID, b.ID))
	})
	return v
}

func compareFlags(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// gather puts a placement together from its nodes' reports.
func (v View) gather(p Placement) Instance {
	i := Instance{Placement: p, State: Running, whole: true}
	for _, planned := range p.Plan.Ranks {
		m, _ := v.Node(planned.Node)
		r := Rank{Node: planned.Node, State: Failed}
		if at := slices.IndexFunc(m.Leases, func(l Lease) bool { return l.Placement.Token == p.Token }); at >= 0 {
			if r = m.Leases[at].Rank; len(i.Ranks) == 0 {
				i.Activity = m.Leases[at].Activity
			}
		}
		if len(i.Ranks) > 0 && r.State == WarmingUp && i.Ranks[0].State.Serves() { // it does as the first does
			r.State = i.Ranks[0].State
		}
		if i.Ranks, i.whole = append(i.Ranks, r), i.whole && r.State.before(ShuttingDown); r.State.before(i.State) {
			i.State = r.State
		}
	}
	if i.State == Placing { // the other leases may be on their way
		for rank := range i.Ranks {
			i.Ranks[rank].State = Placing
		}
	} else if !i.whole {
		i.State = ShuttingDown
	}
	return i
}

func find[T any](all []T, is func(T) bool) (found T, ok bool) {
	if i := slices.IndexFunc(all, is); i >= 0 {
		return all[i], true
	}
	return found, false
}

// Node finds one by its ID.
func (v View) Node(id string) (Member, bool) {
	return find(v.Nodes, func(m Member) bool { return m.Machine.ID == id })
}

// Instance finds one by its ID.
func (v View) Instance(id string) (Instance, bool) {
	return find(v.Instances, func(i Instance) bool { return i.ID == id })
}

func (v View) placement(token string) (Instance, bool) {
	return find(v.placements, func(i Instance) bool { return i.Token == token })
}

// Live returns the nodes that are there.
func (v View) Live() []Member {
	return slices.DeleteFunc(slices.Clone(v.Nodes), func(m Member) bool { return !m.Live })
}

func (v View) nameOf(node string) string {
	m, _ := v.Node(node)
	return cmp.Or(m.Machine.Name, node)
}

func (v View) lastFailure(instance string) (Failure, bool) {
	return v.failure(func(f Failure) bool { return f.Instance == instance })
}

// failure returns the last of some. Among the nodes of one placement, it prefers the one whose fault it was.
func (v View) failure(is func(Failure) bool) (last Failure, found bool) {
	for _, m := range v.Nodes {
		for _, f := range m.Failures {
			if is(f) && (!found || cmp.Or(cmp.Compare(f.Epoch, last.Epoch), cmp.Compare(f.Fault.weight(), last.Fault.weight())) > 0) {
				last, found = f, true
			}
		}
	}
	return last, found
}

// unfetchedOn returns the node that could not get an instance's files, if that is what an error says, or else "".
func (v View) unfetchedOn(instance string, err error) string {
	m, _ := find(v.Nodes, func(m Member) bool {
		return slices.ContainsFunc(m.Failures, func(f Failure) bool { return f.Instance == instance && f.Unfetched && f.Fault.Message == err.Error() })
	})
	return m.Machine.ID
}

// nextEpoch is above all that are known. It follows the clock, so that it also passes those of nodes that are away.
func (v View) nextEpoch(instance string) int64 {
	last, _ := v.lastFailure(instance)
	epoch := max(time.Now().UnixMilli(), last.Epoch+1)
	for _, p := range v.placements {
		if p.ID == instance {
			epoch = max(epoch, p.Epoch+1)
		}
	}
	return epoch
}

// Holdings returns one for each name: that of a model that runs, or else this node's if it is complete, or else the most complete.
func (v View) Holdings() (all []store.Holding) {
	self, _ := v.Node(v.Self)
	for _, m := range append([]Member{self}, v.Nodes...) {
		all = append(all, m.Holdings...)
	}
	all = slices.DeleteFunc(all, func(h store.Holding) bool { return h.Drafter })
	runs := func(h store.Holding) bool {
		return slices.ContainsFunc(v.Instances, func(i Instance) bool { return i.Model.ID == h.ID })
	}
	slices.SortStableFunc(all, func(a, b store.Holding) int {
		return cmp.Or(cmp.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name)), compareFlags(runs(b), runs(a)), cmp.Compare(a.Bytes-a.Have, b.Bytes-b.Have))
	})
	return slices.CompactFunc(all, func(a, b store.Holding) bool { return strings.EqualFold(a.Name, b.Name) })
}
