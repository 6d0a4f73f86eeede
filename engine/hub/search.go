package hub

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
)

// Hit is a repository that a search found.
type Hit struct {
	ID, Author       string
	Downloads, Likes int64
	LastModified     string
	Tags             []string
}

// Search returns the most downloaded repositories whose ids have a text, of one author or of any.
func (h *Hub) Search(ctx context.Context, text, author string, limit int) (hits []Hit, err error) {
	if h.offline {
		return nil, fmt.Errorf("search the hub: %w", errOffline)
	}
	query := url.Values{"sort": {"downloads"}, "limit": {strconv.Itoa(limit)}}
	for key, value := range map[string]string{"search": text, "author": author} {
		if value != "" {
			query.Set(key, value)
		}
	}
	address := h.client.address("api/models")
	address.RawQuery = query.Encode()
	defer h.client.transport.CloseIdleConnections()
	if _, err := h.client.getJSON(ctx, address, &hits); err != nil {
		return nil, fmt.Errorf("search the hub: %w", err)
	}
	return hits[:min(len(hits), limit)], nil
}
