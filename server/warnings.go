package server

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// noteIgnored warns of the names that a struct has no field for.
func (x *exchange) noteIgnored(names []string, into any) {
	const mostWarnings = 256
	var known []string
	for _, field := range reflect.VisibleFields(reflect.TypeOf(into).Elem()) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		known = append(known, name)
	}
	s := x.server
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, name := range names {
		if name = fmt.Sprintf("%.64s", name); !slices.Contains(known, name) && !s.ignored[name] && len(s.ignored) < mostWarnings {
			s.ignored[name] = true
			s.Log.Warn().Str("route", x.route.pattern).Str("field", name).Msg("a request has a field that exoc does not know, and ignores")
		}
	}
}

// warnOnce logs each of some fixed messages the first time that a request gives cause for it.
func (x *exchange) warnOnce(messages []string) {
	s := x.server
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, message := range messages {
		if !s.ignored[message] {
			s.ignored[message] = true
			s.Log.Warn().Str("route", x.route.pattern).Msg(message)
		}
	}
}
