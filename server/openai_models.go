package server

// describeModel has the fields of both OpenAI and Anthropic, since they share the route.
func describeModel(e entry) object {
	description := object{
		"id": e.Name, "object": "model", "created": max(e.modified.Unix(), 0), "owned_by": "exoc", "loaded": e.loaded,
		"type": "model", "display_name": e.Name, "created_at": e.modified.UTC(),
	}
	if e.loaded && !e.image {
		description["context_length"] = e.context
	}
	return description
}

func listModels(x *exchange) error {
	all, err := x.server.Models.list(x.ctx)
	if err != nil {
		return err
	}
	list := object{"object": "list", "has_more": false, "first_id": nil, "last_id": nil}
	data := []object{}
	for _, e := range all {
		data, list["first_id"], list["last_id"] = append(data, x.describeEntry(e)), all[0].Name, e.Name
	}
	list["data"] = data
	return x.reply(list)
}

func showModel(x *exchange) error {
	e, err := x.findModel(x.r.PathValue("name"))
	if err != nil {
		return err
	}
	return x.reply(x.describeEntry(e))
}
