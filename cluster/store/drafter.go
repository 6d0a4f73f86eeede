package store

import (
	"context"
	"os"
	"path/filepath"

	"exoc/engine/draft"
	"exoc/engine/hub"
	family "exoc/engine/model"
	"exoc/engine/weights"
)

// AddDrafter is Add for what drafts for a target. A block drafter needs no tokenizer, and of another form of the target
// only the files of the MTP layer are listed.
func (s *Store) AddDrafter(ctx context.Context, name string, paths bool, target Ref) (Ref, error) {
	ref, err := s.add(ctx, name, paths, hub.NeedDrafter)
	m := s.model(ref.ID)
	if err != nil || m == nil || !m.Drafter {
		return ref, err
	}
	path, err := s.Outline(ctx, ref)
	if err != nil {
		return Ref{}, err
	}
	config, _ := weights.ReadJSON(filepath.Join(path, "config.json"), new(struct{})) // any fault shows when it is loaded
	if draft.IsBlock(config) {
		return ref, nil
	}
	if alike, err := s.isAlike(ctx, target, config); alike || err != nil {
		return ref, err
	}
	if m.Dir != "" || m.holding.Have == 0 {
		_ = os.RemoveAll(s.path(ref.ID)) // it takes little room
	}
	return s.Add(ctx, name, paths)
}

func (s *Store) isAlike(ctx context.Context, target Ref, config []byte) (bool, error) {
	path, err := s.Outline(ctx, target)
	if err != nil {
		return false, err
	}
	file, err := weights.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	file.KeepHeaders()
	m, err := family.Open(file)
	return err == nil && m.Alike(config), err
}
