package model

import "errors"

// ErrNoMTP means that a checkpoint has no layer that predicts further tokens.
var ErrNoMTP = errors.New("it has no MTP layer")
