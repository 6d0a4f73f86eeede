package server

import (
	"slices"
	"sync"
	"time"
)

// keeper holds values in memory for their life, and drops the oldest sooner if it has no room.
type keeper[T any] struct {
	life time.Duration
	room int

	mutex sync.Mutex
	all   []kept[T] // the oldest first
	bytes int
}

type kept[T any] struct {
	id           string
	value        T
	bytes        int
	since, until time.Time
	expiry       *time.Timer
}

func (k *keeper[T]) put(id string, value T, bytes int) {
	const mostValues = 4096
	k.mutex.Lock()
	defer k.mutex.Unlock()
	for len(k.all) > 0 && (k.bytes+bytes > k.room || len(k.all) == mostValues) {
		k.dropAt(0)
	}
	now := time.Now()
	k.all, k.bytes = append(k.all, kept[T]{id, value, bytes, now, now.Add(k.life), time.AfterFunc(k.life, func() { k.drop(id) })}), k.bytes+bytes
}

func (k *keeper[T]) get(id string) (value T, found bool) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if i := k.index(id); i >= 0 {
		return k.all[i].value, true
	}
	return value, false
}

// list has the newest first.
func (k *keeper[T]) list() []kept[T] {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	all := slices.Clone(k.all)
	slices.Reverse(all)
	return all
}

func (k *keeper[T]) drop(id string) (found bool) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	i := k.index(id)
	if i >= 0 {
		k.dropAt(i)
	}
	return i >= 0
}

func (k *keeper[T]) index(id string) int {
	return slices.IndexFunc(k.all, func(one kept[T]) bool { return one.id == id })
}

func (k *keeper[T]) dropAt(i int) {
	k.all[i].expiry.Stop()
	k.bytes -= k.all[i].bytes
	k.all = slices.Delete(k.all, i, i+1)
}
