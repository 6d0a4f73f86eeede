package native

import (
	"cmp"
	"context"
	"errors"

	"exoc/collective"
	"exoc/collective/meet"
)

// Lend gives the links to some work that every rank does, in place of a model. On all ranks but 0 it ends as loading does.
func (l *Launch) Lend(work func(g *collective.Group, ranks int) error) error {
	if err := l.take(Options{Transport: l.transport}); err != nil {
		return err
	}
	ctx, release := tie(l.ctx, l.party)
	defer release()
	err := work(l.party.Group(), l.size)
	if err != nil {
		err = l.blame(err)
	} else if !l.Leads() {
		<-ctx.Done()
		err = cmp.Or(context.Cause(l.party.Alive()), context.Cause(ctx))
	}
	if errors.Is(err, meet.ErrEnded) {
		return ErrServed
	}
	return err
}
